"""Spark's daemon for Python workers, with the imports that every task needs already done."""

import gc
import importlib.machinery
import sys
from pathlib import Path


def without_archives(path: list[str]) -> list[str]:
    """Return an import path less the archives that are not needed, as Spark may read their indexes before each task.

    Its jar holds no Python. Its zips are needed unless they belong to the installed pyspark: any other pyspark may
    speak another protocol than the JVM.
    """
    folders = [entry for entry in path if not entry.endswith((".zip", ".jar"))]
    installed = importlib.machinery.PathFinder.find_spec("pyspark", folders)
    own = Path(installed.origin).parent.resolve() / "python" / "lib" if installed and installed.origin else None
    return [entry for entry in path if not entry.endswith(".jar") and Path(entry).resolve().parent != own]


if __name__ == "__main__":
    sys.path[:] = without_archives(sys.path)
    sys.path_importer_cache.clear()
    from pyspark import daemon

    if sys.platform == "linux":  # macOS's libraries do not survive a fork
        import emotionet_udf.spark.udfs  # noqa: F401
        from emotionet_jobs.stages.filter import prepare_worker

        prepare_worker()
    gc.freeze()  # Spark collects garbage after each task, and need not look through the modules
    daemon.manager()

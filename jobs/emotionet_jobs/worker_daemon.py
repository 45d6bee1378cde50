"""Spark's daemon for Python workers on one machine, with the imports that every task needs already done."""

import gc
import importlib.machinery
import sys

if __name__ == "__main__":
    # Before each task Spark reads the index of every archive on the path again, its own jar among them.
    # On one machine the same modules are installed, so those archives are not needed.
    installed = [entry for entry in sys.path if not entry.endswith((".zip", ".jar"))]
    if importlib.machinery.PathFinder.find_spec("pyspark", installed):
        sys.path[:] = installed
        sys.path_importer_cache.clear()
    from pyspark import daemon

    if sys.platform == "linux":  # macOS's libraries do not survive a fork
        import emotionet_udf.spark.udfs  # noqa: F401
        from emotionet_jobs.stages.filter import prepare_worker

        prepare_worker()
    gc.freeze()  # Spark collects garbage after each task, and need not look through the modules
    daemon.manager()

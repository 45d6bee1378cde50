"""Starts Spark with settings that suit these jobs, on top of those of the user and the site.

They are set here and in no file, because `--properties-file` makes spark-submit drop the site's defaults.
"""

import atexit
import os
import re
import signal
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from emotionet_jobs.cluster import jvm

BUNDLE = "emotionet"  # the folder that scripts/bundle's archive is unpacked to, beside each executor

_EVERYWHERE = {
    "spark.log.level": "ERROR",
    "spark.ui.showConsoleProgress": "false",
    "spark.scheduler.mode": "FAIR",  # the stages run at once
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",  # Spark 4's default, so that a query means the same on 3.5
    "spark.sql.execution.arrow.maxBytesPerBatch": "33554432",
    # Workers then reuse the memory of one image for the next, instead of asking the kernel for it page by page.
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(96 << 20),
    "spark.python.sql.dataFrameDebugging.enabled": "false",
}
_ONE_MACHINE = {
    "spark.ui.enabled": "false",
    "spark.sql.warehouse.dir": tempfile.gettempdir(),  # or Spark leaves an empty folder where the user stands
    "spark.sql.shuffle.partitions": "16",
    # Spark would take the machine's name, and refuse one such as lab_pc.
    "spark.driver.host": "127.0.0.1",
}
_LOCAL = re.compile(r"local(?:\[(\d+|\*)(,\s*\d+)?\])?")
_TASK_ATTEMPTS = 4
_GROWS = "spark.dynamicAllocation.enabled"
_EXECUTOR_PATH = "spark.executorEnv.PYTHONPATH"
_STARTING = threading.Lock()


def start(master: str | None = None, heavy_sql: bool = False) -> SparkSession:
    """Return the running session, or start one. `heavy_sql` says that the JVM, not Python, will do the work."""
    with _STARTING:
        with suppress(PySparkRuntimeError):
            return SparkSession.active()
        if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has started the JVM
            SparkContext._ensure_initialized()
        else:
            jvm.launch(not master or master.startswith("local"), heavy_sql)
        conf = SparkConf()
        given = dict(conf.getAll()) | ({"spark.master": master} if master else {})
        chosen = settings(given, heavy_sql)
        is_local = bool(_LOCAL.fullmatch(chosen["spark.master"]))
        if is_local:
            os.environ["PYSPARK_PYTHON"] = sys.executable
        elif not _archives(given):
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)  # with nothing shipped, it must be installed alike
        spark = _create(conf.setAll(list(chosen.items())))
        if not is_local:
            atexit.register(_stop, spark)  # frees the executors; a local JVM just follows this process
        return spark


def settings(given: Mapping[str, str], heavy_sql: bool = False) -> dict[str, str]:
    """Return all of a session's settings, from those that the user and the site have given."""
    master, defaults = given.get("spark.master", "local[*]"), dict(_EVERYWHERE)
    needed = {"spark.speculation": "false"}  # a second copy of a download task would spend a host's budget twice
    if local := _LOCAL.fullmatch(master):
        # Plain local[N] never retries, so one worker's crash would fail the job.
        needed["spark.master"] = f"local[{local[1] or 1}{local[2] or f',{_TASK_ATTEMPTS}'}]"
        defaults |= _ONE_MACHINE
    elif not heavy_sql:
        defaults["spark.executor.extraJavaOptions"] = jvm.NO_OPTIMISING
    if master == "yarn" or master.startswith("k8s:"):
        # Both count Python's memory against the overhead, and give two executors to a job that names no number.
        defaults["spark.executor.memoryOverhead"] = f"{given.get('spark.executor.cores', 1)}g"
        defaults[_GROWS] = "false" if "spark.executor.instances" in given else "true"
    if not given.get("spark.submit.pyFiles"):  # which reach the path only after the daemon has started
        defaults["spark.python.daemon.module"] = "emotionet_jobs.worker_daemon"
    if any(archive.endswith(f"#{BUNDLE}") for archive in _archives(given)):
        needed[_EXECUTOR_PATH] = os.pathsep.join(filter(None, [BUNDLE, given.get(_EXECUTOR_PATH)]))
    return defaults | dict(given) | needed


def slots(spark: SparkSession) -> int:
    """Return how many tasks to keep under way. Ask often: executors come and go."""
    conf, cores = spark.sparkContext.getConf(), spark.sparkContext.defaultParallelism
    if conf.get(_GROWS, "false").lower() == "true" and not _LOCAL.fullmatch(conf.get("spark.master", "")):
        # Spark asks for executors only while tasks wait.
        most = int(conf.get("spark.dynamicAllocation.maxExecutors", str(sys.maxsize)))
        cores = max(cores, min(2 * cores, most * int(conf.get("spark.executor.cores", "1"))))
    return max(1, cores // int(conf.get("spark.task.cpus", "1")))


def _archives(given: Mapping[str, str]) -> list[str]:
    lists = (given.get(key, "") for key in ("spark.archives", "spark.yarn.dist.archives"))
    return [archive.strip() for listed in lists for archive in listed.split(",") if archive]


def _create(conf: SparkConf) -> SparkSession:
    on_interrupt = signal.getsignal(signal.SIGINT)
    spark = SparkSession.builder.config(conf=conf).appName("emotionet").getOrCreate()
    if threading.current_thread() is threading.main_thread():
        # Spark's handler calls the JVM in the middle of another call. The jobs end with this process anyway.
        signal.signal(signal.SIGINT, on_interrupt)
    if server := spark.sparkContext._accumulatorServer:
        vars(server)["handle_error"] = lambda *_: None  # it prints a trace when the JVM dies, which we report anyway
    return spark


def _stop(spark: SparkSession) -> None:
    with suppress(Py4JError, OSError):  # Ctrl-C ends spark-submit's JVM first
        spark.stop()

"""Starts Spark with settings that suit these jobs."""

import atexit
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from emotionet_schemas.errors import UserError
from emotionet_udf.imaging.stderr import stderr_to

# Each gives way to a setting of the user's.
SETTINGS = {
    "spark.log.level": "ERROR",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.execution.arrow.maxBytesPerBatch": "33554432",
    # Workers then reuse the memory of one image for the next, instead of asking the kernel for it page by page.
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(96 << 20),
    "spark.python.sql.dataFrameDebugging.enabled": "false",
}
LOCAL_SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.sql.warehouse.dir": tempfile.gettempdir(),  # or Spark leaves an empty folder where the user stands
    "spark.sql.shuffle.partitions": "16",
    "spark.python.daemon.module": "emotionet_jobs.worker_daemon",
}
# The JVM only routes rows to Python, so its optimising compiler would take cores from the workers for nothing.
_LIGHT_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"
_LOCAL = re.compile(r"local(?:\[(\d+|\*)(,\s*\d+)?\])?")
_TASK_ATTEMPTS = 4
_NO_JAVA = "Spark needs Java 17 or newer: install one (such as openjdk-17-jre-headless), or set JAVA_HOME"


def start(master: str | None = None, heavy_sql: bool = False) -> SparkSession:
    """Return the running session, or start one. `heavy_sql` says that the JVM, not Python, will do the work."""
    if running := SparkSession.getActiveSession():
        return running
    if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has started the JVM
        SparkContext._ensure_initialized()
    else:
        _launch_jvm(master, heavy_sql)
    conf = SparkConf()
    master = master or conf.get("spark.master") or "local[*]"
    if local := _LOCAL.fullmatch(master):
        # Plain local[N] never retries, so one worker's crash would fail the job.
        master = f"local[{local[1] or 1}{local[2] or f',{_TASK_ATTEMPTS}'}]"
        os.environ["PYSPARK_PYTHON"] = sys.executable
    elif not conf.contains("spark.archives") and not conf.contains("spark.yarn.dist.archives"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)  # with nothing shipped, it must be installed alike
    for key, value in (SETTINGS | LOCAL_SETTINGS if local else SETTINGS).items():
        conf.setIfMissing(key, value)
    on_interrupt = signal.getsignal(signal.SIGINT)
    spark = SparkSession.builder.config(conf=conf).master(master).appName("emotionet").getOrCreate()
    # Spark's handler calls the JVM in the middle of another call. The jobs end with this process anyway.
    signal.signal(signal.SIGINT, on_interrupt)
    if server := spark.sparkContext._accumulatorServer:
        vars(server)["handle_error"] = lambda *_: None  # it prints a trace when the JVM dies, which we report anyway
    if not local:
        atexit.register(spark.stop)  # frees the executors; a local JVM just follows this process
    return spark


def _launch_jvm(master: str | None, heavy_sql: bool) -> None:
    if not master or master.startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")  # nothing listens on the network
    if not heavy_sql:
        os.environ["SPARK_SUBMIT_OPTS"] = f"{_LIGHT_JVM} {os.environ.get('SPARK_SUBMIT_OPTS', '')}"
    log = os.environ.get("EMOTIONET_SPARK_LOG", os.devnull)
    try:
        with stderr_to(log) if log != "-" else nullcontext():
            SparkContext._ensure_initialized()
    except PySparkRuntimeError:
        raise UserError(_java_trouble()) from None


def _java_trouble() -> str:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=Path(home) / "bin" if home else None)
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr if java else ""
    version = re.search(r'version "(\d+)', banner)
    if not version or int(version[1]) < 17:
        return _NO_JAVA
    return "Spark's JVM did not start; set EMOTIONET_SPARK_LOG=- to see why"

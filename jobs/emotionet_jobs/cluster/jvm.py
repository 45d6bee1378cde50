"""Starts Spark's JVM for a command that did not come through spark-submit."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import pyspark
from pyspark.errors import PySparkRuntimeError
from pyspark.find_spark_home import _find_spark_home
from pyspark.java_gateway import launch_gateway

from emotionet_jobs.terminal import progress
from emotionet_schemas.errors import UserError

# The JVM only routes rows to Python, so its optimising compiler would take cores from the workers for nothing.
NO_OPTIMISING = "-XX:TieredStopAtLevel=1"
_LIGHT = [NO_OPTIMISING, "-XX:+UseSerialGC", "-XX:-UsePerfData"]
_LEAST_FREE_BYTES = 64 << 20  # for the native libraries that the JVM unpacks, and a broadcast model
_NO_JAVA = "Spark needs Java 17 or newer: install one (such as openjdk-17-jre-headless), or set JAVA_HOME"


def launch(is_local: bool, heavy_sql: bool) -> None:
    scratch = tempfile.gettempdir()
    # Spark would wait for ever for a file that the JVM cannot write.
    if shutil.disk_usage(scratch).free < _LEAST_FREE_BYTES:
        raise UserError(f"the temporary folder {scratch} is full: make room, or set TMPDIR to another")
    if sys.getfilesystemencoding() == "utf-8":
        os.environ["LC_ALL"] = "C.UTF-8"  # in the C locale, or one that is not installed, Java's paths are ASCII
    if is_local:
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")  # nothing listens on the network
    options = shlex.join([f"-Djava.io.tmpdir={scratch}", *([] if heavy_sql else _LIGHT)])
    os.environ["SPARK_SUBMIT_OPTS"] = f"{options} {os.environ.get('SPARK_SUBMIT_OPTS', '')}"
    os.environ["SPARK_HOME"] = _spark_home()
    log = os.environ.get("EMOTIONET_SPARK_LOG", os.devnull)
    try:
        with nullcontext() if log == "-" else Path(log).open("ab") as stderr:
            pyspark.SparkContext._ensure_initialized(gateway=launch_gateway(popen_kwargs={"stderr": stderr}))
    except PySparkRuntimeError:
        raise UserError(_java_trouble()) from None


def _spark_home() -> str:
    """Return the Spark that the imported pyspark can talk to."""
    home, version = os.environ.pop("SPARK_HOME", ""), ".".join(pyspark.__version__.split(".")[:2])
    if home and any(Path(home).glob(f"jars/spark-core_*-{version}.*")):
        return home
    if home:
        progress.say(f"SPARK_HOME ({home}) holds no Spark {version}, so pyspark's own is used")
    return _find_spark_home()


def _java_trouble() -> str:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=Path(home) / "bin" if home else None)
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr if java else ""
    version = re.search(r'version "(\d+)', banner)
    if not version or int(version[1]) < 17:
        return _NO_JAVA
    return "Spark's JVM did not start; set EMOTIONET_SPARK_LOG=- to see why"

"""One-line explanations of the failures that are no fault of this program."""

import re
import tempfile

from emotionet_schemas.errors import UserError

_RAISED_IN_WORKER = re.compile(
    r"^(?:[\w.]*\.)?(UserError|Damaged|OSError|\w+NotFoundError|PermissionError): (.+)$", re.M
)
_NO_MODULE = re.compile(r"No module named '?emotionet_\w+")
_RESUME = "What was committed is safe: run the command again to continue."
_SPARK_LOG = "EMOTIONET_SPARK_LOG=- shows Spark's log."


def was_interrupted(error: BaseException | None) -> bool:
    """Tell whether Ctrl-C is behind an error. It breaks the connection to the JVM, which pyspark goes on to use."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def explain(error: Exception) -> str | None:
    """Return the cause, or None for what may be a bug, whose trace is worth showing."""
    if isinstance(error, UserError):
        return str(error)
    library = type(error).__module__.partition(".")[0]
    if library == "py4j" and not hasattr(error, "java_exception"):
        return f"Spark's JVM has stopped. {_RESUME}"
    text = str(error)
    if library.endswith("duckdb") and ("max_temp_directory_size" in text or "No space left" in text):
        return f"no room is left in {tempfile.gettempdir()}, or for the output: make some, or set TMPDIR. {_RESUME}"
    if library in ("py4j", "pyspark"):
        if _NO_MODULE.search(text):
            return "the executors lack emotionet: add --archives dist/emotionet.tar.gz#emotionet (docs/clusters.md)"
        if "Invalid Spark URL" in text:
            return "Spark refuses this machine's name: add --conf spark.driver.host=ADDRESS, with its IP address"
        if raised := _RAISED_IN_WORKER.findall(text):
            kind, message = raised[-1]
            hint = "; see docs/clusters.md for what executors need" if kind == "ModuleNotFoundError" else ""
            return f"a Spark task failed: {message}{hint}"
        if "Traceback" in text and "crashed" not in text:
            return None
        causes = re.findall(r"^(?:Caused by)?: (.+)$", text, re.M) or text.splitlines()[:1]
        return f"Spark failed: {causes[-1][:500]} {_SPARK_LOG}"
    if isinstance(error, ConnectionError):
        return f"a connection was lost ({error}). {_RESUME}"
    if isinstance(error, OSError) or type(error).__name__ in ("IOException", "InvalidInputException"):
        return text.splitlines()[0]
    return None

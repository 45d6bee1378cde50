"""Answers Spark SQL over a lake, as a stream of Arrow batches."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark import RDD
from pyspark.errors import AnalysisException, ParseException, PySparkException
from pyspark.serializers import NoOpSerializer
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import to_arrow_schema

from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.spark_views import register_views
from emotionet_jobs.terminal import formats
from emotionet_schemas.errors import UserError

_DESCRIBES = re.compile(r"\s*(describe|desc|show|explain)\b", re.IGNORECASE)
_SQL_ERROR = re.compile(
    r"\[([A-Z_.0-9]+)\] (.+?)(?: SQLSTATE: \w+|(?=[;(] ?line \d|\n[\n\t=])|\Z)(?:\W+(line \d+,? pos \d+))?", re.DOTALL
)
_USERS_FAULT = ("0A", "21", "22", "42", "P0")  # SQLSTATE's classes for bad SQL and for values that it cannot take
# The driver holds two partitions of the answer at a time, so each must stay small however large the lake is.
_SMALL_SHUFFLES = {
    "spark.sql.adaptive.coalescePartitions.initialPartitionNum": "256",  # up to 200, a task writes a file for each
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "16m",
    "spark.sql.files.openCostInBytes": "256k",
}
_SMALL_SCANS = {"spark.sql.files.maxPartitionBytes": "16m"}


def print_answer(spark: SparkSession, lake: Lake, statement: str, style: str) -> None:
    register_views(spark, lake, statement)
    try:
        frame = _read_only(spark, re.sub(r"[\s;]+\Z", "", statement))
        for key, value in (_SMALL_SHUFFLES if _ends_in_a_shuffle(frame) else _SMALL_SHUFFLES | _SMALL_SCANS).items():
            if spark.conf.get(key, None) is None:
                spark.conf.set(key, value)
        schema = _arrow_schema(frame)
        formats.print_rows(schema, _batches(frame, schema), style)
    except UnicodeDecodeError:
        raise UserError("the answer holds a string that is not UTF-8: select it as binary, or with hex()") from None
    except (PySparkException, Py4JJavaError) as error:
        found = _SQL_ERROR.search(str(error))
        if found and _sql_state(spark, found[1]).startswith(_USERS_FAULT):
            cause = " ".join(found[2].split()) + (f" ({found[3]})" if found[3] else "")
        elif isinstance(error, AnalysisException | TypeError):
            cause = str(error).strip().splitlines()[0]
        else:
            raise
        if "table or view" in cause:
            cause = f"{cause.split('. ')[0]}. Start with `expressions` or `outcomes`; SHOW VIEWS lists all."
        raise UserError(f"bad SQL: {formats.printable(cause)}") from None


def _arrow_schema(frame: DataFrame) -> pa.Schema:
    # Spark's later releases must be told the zone of timestamps, and the earlier ones cannot be.
    zone: dict[str, Any] = {"timezone": "UTC"} if "timezone" in inspect.signature(to_arrow_schema).parameters else {}
    return to_arrow_schema(frame.schema, **zone)


def _sql_state(spark: SparkSession, error_class: str) -> str:
    """An error that a task raised comes as Java's, which has no `getSqlState`."""
    java: Any = spark._jvm
    return java.org.apache.spark.SparkThrowableHelper.getSqlState(error_class) or ""


def _ends_in_a_shuffle(frame: DataFrame) -> bool:
    step = frame._jdf.queryExecution().analyzed()
    while step.nodeName() in ("Project", "Filter", "GlobalLimit", "LocalLimit"):
        step = step.child()
    return step.nodeName() in ("Aggregate", "Sort")


def _read_only(spark: SparkSession, statement: str) -> DataFrame:
    """Plan a statement, unless it could write: Spark would carry out an INSERT on the lake's own files."""
    if not _DESCRIBES.match(statement):
        parser = spark._jsparkSession.sessionState().sqlParser()
        parser.parsePlan(statement)
        try:
            parser.parseQuery(statement)
        except ParseException:
            raise UserError("`sql` only reads: give it one SELECT, DESCRIBE, SHOW or EXPLAIN") from None
    return spark.sql(statement)


def _batches(frame: DataFrame, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    # `toArrow` would hold the whole answer, and `toLocalIterator` would pickle each row.
    encoded: RDD[bytes] = RDD(
        frame._jdf.toArrowBatchRdd().toJavaRDD(), frame.sparkSession.sparkContext, NoOpSerializer()
    )
    for message in encoded.toLocalIterator(prefetchPartitions=True):
        yield pa.ipc.read_record_batch(pa.py_buffer(message), schema)

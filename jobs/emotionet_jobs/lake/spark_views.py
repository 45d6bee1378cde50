"""A lake's tables and views in Spark SQL."""

import re
from collections.abc import Sequence

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from emotionet_jobs.lake.commits import Lake
from emotionet_schemas.tables import WITH_AUS, tables
from emotionet_schemas.views import views


def literal_path(uri: str) -> str:
    """Escape what Hadoop would take for a wildcard."""
    return re.sub(r"([\\\[\]{}*?])", r"\\\1", uri)


def read_table(spark: SparkSession, lake: Lake, table: str, files: Sequence[str] | None = None) -> DataFrame:
    """Return a table as it is committed now, or just these files of it."""
    paths = [literal_path(f"{lake.storage.uri}/{name}") for name in (lake.files(table) if files is None else files)]
    schema = tables(lake.aus() if table in WITH_AUS else ())[table]
    return spark.read.schema(from_arrow_schema(schema)).parquet(*paths)


def register_views(spark: SparkSession, lake: Lake) -> None:
    """Register every table and view, as the lake is now."""
    # Downstream first: whatever a row refers to is then listed too, though a run may be committing meanwhile.
    for table in reversed(tables()):
        # Through a projection, as Spark would let INSERT OVERWRITE delete the files under a bare table.
        read_table(spark, lake, table).select("*").createOrReplaceTempView(table)
    for name, query in views(lake.aus()).items():
        spark.sql(query).createOrReplaceTempView(name)

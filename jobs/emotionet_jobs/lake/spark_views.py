"""A lake's tables and views in Spark SQL."""

import re
from collections.abc import Sequence

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.duckdb_views import definitions
from emotionet_schemas.tables import GROWING, WITH_AUS, conformed, tables


def literal_path(uri: str) -> str:
    """Escape what Hadoop would take for a wildcard."""
    return re.sub(r"([\\\[\]{}*?])", r"\\\1", uri)


def read_table(spark: SparkSession, lake: Lake, table: str, files: Sequence[str] | None = None) -> DataFrame:
    """Return a table as it is committed now, or just these files of it."""
    names = lake.files(table) if files is None else files
    paths = [literal_path(f"{lake.storage.uri}/{name}") for name in names]
    schema = tables(lake.aus() if table in WITH_AUS else ())[table]
    reader = spark.read.schema(from_arrow_schema(schema))
    if table == GROWING and names:  # Spark would look for the footer where the shorter file had it
        return reader.parquet(*paths[:-1]).union(spark.createDataFrame(conformed(lake.read(names[-1]), schema)))
    return reader.parquet(*paths)


def register_views(spark: SparkSession, lake: Lake) -> None:
    """Register every table and view, as the lake is now."""
    # Downstream first: whatever a row refers to is then listed too, though a run may be committing meanwhile.
    for table in reversed(tables()):
        # Through a projection, as Spark would let INSERT OVERWRITE delete the files under a bare table.
        read_table(spark, lake, table).select("*").createOrReplaceTempView(table)
    for name, query in definitions(lake).items():
        spark.sql(query).createOrReplaceTempView(name)

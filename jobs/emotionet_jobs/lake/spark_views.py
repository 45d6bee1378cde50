"""A lake's tables and views in Spark SQL."""

import json
import re

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import ArrayType, MapType, StringType, StructField, StructType

from emotionet_jobs.lake import duckdb_views, models
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.tallies import shortcuts
from emotionet_schemas.overruling import SHOWN_MODEL
from emotionet_schemas.tables import GROWING, WITH_AUS, conformed, tables
from emotionet_schemas.views import JOINED_COLUMNS, reached, unjoined_expressions

_NUMBERED = f"{'[0-9]' * 8}.parquet"
_NAMES_NONE = {"show", "identifier"}  # a statement with one of these words may read what it does not name
_NAMES_ITS_COLUMNS = re.compile(r"\s*select\b(?:count\(\*\)|[^*|`])*", re.IGNORECASE)
_TAKES_ALL_COLUMNS = ("table", "natural", "pivot", "unpivot", "union", "intersect", "except", "minus")
_MOST_BYTES_COPIED = 30 << 20


def literal_path(uri: str) -> str:
    """Escape what Hadoop would take for a wildcard."""
    return re.sub(r"([\\\[\]{}*?])", r"\\\1", uri)


def read_table(spark: SparkSession, lake: Lake, table: str, model_id: str | None = None) -> DataFrame:
    """Return a table as it is committed now, or one model's files of it."""
    names, schema = lake.files(table), tables(lake.aus() if table in WITH_AUS else ())[table]
    if not names:
        return _copied(spark, pa.Table.from_batches([], schema))
    reader = spark.read.schema(from_arrow_schema(schema))
    # Given each file by name, Spark would run a task for each to list it.
    folder, pattern = literal_path(f"{lake.storage.uri}/{table}"), f"{literal_path(model_id or '')}*{_NUMBERED}"
    if table != GROWING:
        return reader.option("pathGlobFilter", pattern).parquet(folder)
    # Spark would look for the footer of the last file where a shorter one had it.
    last = _copied(spark, conformed(lake.read(names[-1]), schema))
    full = [literal_path(f"{lake.storage.uri}/{name}") for name in names[:-1]]
    return reader.parquet(*full).union(last) if full else last


def register_views(spark: SparkSession, lake: Lake, statement: str | None = None) -> None:
    """Register every table and view as the lake is now, or just what one statement needs, as each takes a while."""
    definitions, model_id = duckdb_views.definitions(lake), models.shown(lake)
    if statement is None or reached(statement, {}) & _NAMES_NONE:
        statement = " ".join([*tables(), *definitions])
    named = reached(statement, {})
    # Downstream first: whatever a row refers to is then listed too, though a run may be committing meanwhile.
    if "annotations" in reached(statement, definitions) and named & definitions.keys():
        _name(read_table(spark, lake, "annotations", model_id), "annotations")
    known: dict[str, pa.Table] = {}
    if named & definitions.keys():
        definitions, known = _shortened(lake, statement, model_id)
    wanted = reached(statement, definitions | dict.fromkeys(known, ""))
    for table in reversed(tables()):
        if table in wanted - {"annotations"}:
            _name(read_table(spark, lake, table), table)
    for name in filter(wanted.__contains__, definitions):
        (_copied(spark, known[name]) if name in known else spark.sql(definitions[name])).createOrReplaceTempView(name)
    if "annotations" in named:  # the views keep to the files of their own model
        _name(read_table(spark, lake, "annotations"), "annotations")


def _shortened(lake: Lake, statement: str, model_id: str | None) -> tuple[dict[str, str], dict[str, pa.Table]]:
    """Return the views' SQL for one statement, and the rows of those that the driver works out more quickly."""
    views = shortcuts.views_of(lake)
    definitions, known = views.definitions, views.rows
    if model_id and re.fullmatch(r"\w+", model_id):
        definitions = {name: query.replace(SHOWN_MODEL, f"'{model_id}'") for name, query in definitions.items()}
    if _NAMES_ITS_COLUMNS.fullmatch(statement) and not reached(statement, {}) & {*JOINED_COLUMNS, *_TAKES_ALL_COLUMNS}:
        definitions["expressions"] = unjoined_expressions(lake.aus())
    if lake.storage.is_local and lake.files(GROWING) and "current_reviews" in reached(statement, definitions):
        known["current_reviews"] = shortcuts.current_reviews(lake)
    return definitions, {name: rows for name, rows in known.items() if rows.nbytes <= _MOST_BYTES_COPIED}


def _name(rows: DataFrame, name: str) -> None:
    # Through a projection, as Spark would let INSERT OVERWRITE delete the files under a bare table.
    rows.select("*").createOrReplaceTempView(name)


def _copied(spark: SparkSession, rows: pa.Table) -> DataFrame:
    """Return a few rows as one constant, which needs no Python worker and which Spark knows to be small."""
    schema = from_arrow_schema(rows.schema)
    if not rows.num_rows:
        return spark.read.schema(schema).parquet().limit(0)  # a join to it is left out of the plan
    maps = {field.name: field.dataType for field in schema if isinstance(field.dataType, MapType)}
    values = [
        {name: dict(value) if name in maps else value for name, value in row.items() if value is not None}
        for row in rows.to_pylist()
    ]
    # JSON's keys are text.
    kinds = {field.name: field.dataType for field in schema}
    kinds |= {name: MapType(StringType(), kind.valueType) for name, kind in maps.items()}
    text = F.lit(json.dumps(values, default=lambda time: time.isoformat()))
    parsed = F.from_json(text, ArrayType(StructType([StructField(*pair) for pair in kinds.items()])))
    return spark.range(0, 1, 1, 1).select(F.inline(parsed)).select([F.col(f.name).cast(f.dataType) for f in schema])

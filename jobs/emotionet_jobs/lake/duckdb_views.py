"""DuckDB over a lake: answers and bookkeeping without a JVM."""

import atexit
import tempfile
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa

from emotionet_jobs.lake.commits import Lake
from emotionet_schemas.tables import GROWING, TABLES, WITH_AUS, conformed
from emotionet_schemas.tables import tables as schemas
from emotionet_schemas.views import views

MEMORY_LIMIT = "2GB"  # larger joins spill to the temporary folder


def connect(lake: Lake, tables: Sequence[str] | None = None) -> duckdb.DuckDBPyConnection:
    """Return a connection with the lake's tables and views as they are now, or with just the tables named."""
    if tables is None:
        return define(with_tables(database(), lake, list(TABLES)), definitions(lake))
    # A database takes longer to start than most of a run's queries, so those share one. Their views are temporary.
    return with_tables(_shared_database().cursor().execute("SET enable_progress_bar = false"), lake, tables)


def with_tables(connection: duckdb.DuckDBPyConnection, lake: Lake, tables: Sequence[str]) -> duckdb.DuckDBPyConnection:
    # Downstream first: whatever a row refers to is then listed too, though a run may be committing meanwhile.
    for table in reversed(tables):
        register(connection, lake, table, lake.files(table))
    return connection


def define(connection: duckdb.DuckDBPyConnection, queries: Mapping[str, str]) -> duckdb.DuckDBPyConnection:
    for name, query in queries.items():
        connection.execute(f"CREATE OR REPLACE TEMP VIEW {name} AS {query}")
    return connection


def definitions(lake: Lake, swept: bool = False) -> dict[str, str]:
    """Return the SQL of a lake's views."""
    return views(lake.aus(), bool(lake.files("reviews")), swept)


def database() -> duckdb.DuckDBPyConnection:
    settings: dict[str, Any] = {
        "memory_limit": MEMORY_LIMIT,
        "temp_directory": tempfile.mktemp(prefix="emotionet-"),  # DuckDB makes and removes it
        "autoinstall_known_extensions": False,
        "enable_external_file_cache": False,  # `forget` replaces files under their names
    }
    return duckdb.connect(config=settings).execute("SET enable_progress_bar = false")


def spilling(memory: str = "300MB") -> duckdb.DuckDBPyConnection:
    """Return an empty database that holds little in memory, for the driver to sort any number of rows in."""
    return database().execute(f"SET threads = 2; SET memory_limit = '{memory}'")


@cache
def _shared_database() -> duckdb.DuckDBPyConnection:
    atexit.register((shared := database()).close)
    return shared


def register(connection: duckdb.DuckDBPyConnection, lake: Lake, table: str, files: Sequence[str]) -> None:
    """Make these files of a table the view of that name."""
    paths, schema = [lake.storage.path(name) for name in files], _schema(lake, table)
    if not paths:
        connection.register(table, pa.Table.from_batches([], schema))  # empty_table() imports pandas
    elif table == GROWING:
        connection.register(table, pa.concat_tables(conformed(lake.read(name), schema) for name in files))
    elif lake.storage.is_local:
        connection.execute(f"CREATE OR REPLACE TEMP VIEW {table} AS {_rows(connection, lake, table, files)}")
    else:
        import pyarrow.dataset as ds

        connection.register(table, ds.dataset(paths, schema, "parquet", lake.storage.filesystem))


def statements(lake: Lake) -> Iterator[str]:
    """Yield the tables and views as plain SQL, for a DuckDB that runs without this package."""
    with duckdb.connect() as connection:
        for table in reversed(TABLES):
            yield f"CREATE OR REPLACE TEMP VIEW {table} AS {_rows(connection, lake, table, lake.files(table))}"
    for name, query in definitions(lake).items():
        yield f"CREATE OR REPLACE TEMP VIEW {name} AS\n{textwrap.dedent(query).strip()}"


def _schema(lake: Lake, table: str) -> pa.Schema:
    return schemas(lake.aus())[table] if table in WITH_AUS else TABLES[table]


def _rows(connection: duckdb.DuckDBPyConnection, lake: Lake, table: str, files: Sequence[str]) -> str:
    """Return a query for these files of a table, with null in any column that one lacks."""
    paths = ",\n    ".join(str(duckdb.ConstantExpression(lake.storage.duckdb_path(name))) for name in files)
    rows = f"FROM read_parquet([\n    {paths}\n], hive_partitioning = false"
    # Matching columns by name opens every file at once, so it is kept for where they may differ.
    if files and lake.is_migrated() and (table not in WITH_AUS or _has_usual_columns(lake, table, files)):
        return f"{rows})"
    empty = connection.from_arrow(pa.Table.from_batches([], _schema(lake, table)))
    nulls = (f'NULL::{kind} AS "{name}"' for name, kind in zip(empty.columns, empty.types, strict=True))
    nothing = f"SELECT {', '.join(nulls)} WHERE false"
    return f"{nothing} UNION ALL BY NAME {rows}, union_by_name = true)" if files else nothing


def _has_usual_columns(lake: Lake, table: str, files: Sequence[str]) -> bool:
    """Tell whether no model, the current one included, has columns for further AUs."""
    one_a_model = {name.split("-")[0 if table == "annotations" else 1]: name for name in files}.values()
    found = [_schema(lake, table), *(lake.schema(name) for name in one_a_model)]
    return all(schema.names == TABLES[table].names for schema in found)


def select(lake: Lake, query: str, tables: Sequence[str] | None = None, **rows: pa.Table) -> pa.Table:
    """Answer one query. Each keyword argument is a further table that it may use."""
    with connect(lake, tables) as connection:
        for name, table in rows.items():
            connection.register(name, table)
        return connection.sql(query).to_arrow_table()

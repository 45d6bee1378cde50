"""DuckDB over a lake: answers and bookkeeping without a JVM."""

import glob
import tempfile
from collections.abc import Sequence
from typing import Any

import duckdb
import pyarrow as pa

from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.storage import Disk
from emotionet_schemas.tables import TABLES
from emotionet_schemas.views import VIEWS

MEMORY_LIMIT = "2GB"  # larger joins spill to the temporary folder


def connect(lake: Lake, tables: Sequence[str] | None = None) -> duckdb.DuckDBPyConnection:
    """Return a connection with the lake's tables and views as they are now, or with just the tables named."""
    settings: dict[str, Any] = {
        "memory_limit": MEMORY_LIMIT,
        "temp_directory": tempfile.mktemp(prefix="emotionet-"),  # DuckDB makes and removes it
        "autoinstall_known_extensions": False,
    }
    connection = duckdb.connect(config=settings)
    connection.execute("SET enable_progress_bar = false")
    # Downstream first: whatever a row refers to is then listed too, though a run may be committing meanwhile.
    for table in reversed(list(TABLES) if tables is None else tables):
        register(connection, lake, table, lake.files(table))
    if tables is None:
        for name, query in VIEWS.items():
            connection.execute(f"CREATE TEMP VIEW {name} AS {query}")
    return connection


def register(connection: duckdb.DuckDBPyConnection, lake: Lake, table: str, files: Sequence[str]) -> None:
    """Make these files of a table the view of that name."""
    paths = [lake.storage.path(name) for name in files]
    if not paths:
        connection.register(table, pa.Table.from_batches([], TABLES[table]))  # empty_table() imports pandas
    elif isinstance(lake.storage, Disk):
        connection.read_parquet([glob.escape(path) for path in paths], hive_partitioning=False).create_view(table)
    else:
        import pyarrow.dataset as ds

        connection.register(table, ds.dataset(paths, TABLES[table], "parquet", lake.storage.filesystem))


def select(lake: Lake, query: str, tables: Sequence[str] | None = None, **rows: pa.Table) -> pa.Table:
    """Answer one query. Each keyword argument is a further table that it may use."""
    with connect(lake, tables) as connection:
        for name, table in rows.items():
            connection.register(name, table)
        return connection.sql(query).to_arrow_table()

"""A lake's tables and views as plain SQL, for a DuckDB that runs without this package."""

import glob
import textwrap
from collections.abc import Iterator

import duckdb

from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.storage import Disk
from emotionet_schemas.errors import UserError
from emotionet_schemas.tables import TABLES
from emotionet_schemas.views import VIEWS


def statements(lake: Lake) -> Iterator[str]:
    """Yield the statements for the files that the lake has now."""
    if lake.location.startswith("hdfs:"):
        raise UserError("DuckDB cannot read HDFS by itself: use `emotionet_jobs.api.connect` in Python")
    root = glob.escape(lake.storage.root) if isinstance(lake.storage, Disk) else f"s3://{lake.storage.root}"
    for table in reversed(TABLES):
        if files := lake.files(table):
            paths = ",\n    ".join(str(duckdb.ConstantExpression(f"{root}/{name}")) for name in files)
            rows = f"FROM read_parquet([\n    {paths}\n], hive_partitioning = false)"
        else:
            empty = duckdb.from_arrow(TABLES[table].empty_table())
            nulls = (f'NULL::{kind} AS "{name}"' for name, kind in zip(empty.columns, empty.types, strict=True))
            rows = f"SELECT {', '.join(nulls)} WHERE false"
        yield f"CREATE OR REPLACE TEMP VIEW {table} AS {rows}"
    for name, query in VIEWS.items():
        yield f"CREATE OR REPLACE TEMP VIEW {name} AS\n{textwrap.dedent(query).strip()}"

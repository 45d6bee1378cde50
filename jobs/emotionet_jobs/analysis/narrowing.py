"""Streams chosen faces with their words and credit, in one scan of the lake and in bounded memory.

DuckDB cannot spill the lists of words that the views gather for each image. So the views are made again over only the
rows that bear on some of the faces, one part of them at a time.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import duckdb
import pyarrow as pa

from emotionet_schemas.tables import POINTER

_BATCH_ROWS = 4096
_FACES_AT_ONCE = 50_000
_DEALING_THREADS, _DEALING_MEMORY = 2, "500MB"
_OF_IMAGES = "SELECT image_id, part FROM dealt_chosen"
# For each large table, a column, and its values that each part needs.
_BEARING = {
    "annotations": ("image_id", _OF_IMAGES),
    "duplicates": ("duplicate_of", _OF_IMAGES),
    "downloads": ("image_id", f"{_OF_IMAGES} UNION ALL SELECT image_id, part FROM dealt_duplicates"),
    "sightings": ("url", "SELECT url, part FROM dealt_downloads"),
    "study": ("url", "SELECT url, part FROM dealt_downloads"),
}
# Each table's rows with the part that needs them, once for each such part.
_DEALT = {
    table: f"SELECT t.*, part FROM main.{table} t JOIN (SELECT DISTINCT * FROM ({keys})) k(key, part) ON t.{key} = key"
    for table, (key, keys) in _BEARING.items()
}


def choose(connection: duckdb.DuckDBPyConnection, faces: str, order: str) -> int:
    """Make the table `chosen` from a query with `face_id`, `image_id` and `posterior`, and return its length."""
    columns = f"face_id, image_id, posterior, row_number() OVER (ORDER BY {order}) - 1 AS place"
    connection.execute(f"CREATE OR REPLACE TEMP TABLE chosen AS SELECT {columns} FROM ({faces})")
    return len(connection.table("chosen"))


def chosen_rows(
    connection: duckdb.DuckDBPyConnection, views: dict[str, str], columns: str, crops: bool = False
) -> pa.RecordBatchReader:
    """Stream the chosen faces in their order.

    `columns` may use `posterior`, and `e` for `expressions`. `crops` adds the pointer to each crop.
    """
    faces = "expressions e JOIN (SELECT face_id, posterior, place FROM chosen) USING (face_id)"
    if crops:
        pointer = ", ".join(POINTER.names)
        faces += f" JOIN (SELECT face_id, {pointer} FROM current_annotations) USING (face_id)"
        columns += f", {pointer}"
    parts = _parts(connection, views, f"SELECT {columns} FROM {faces} ORDER BY place")
    first = next(parts)
    return pa.RecordBatchReader.from_batches(first.schema, chain(first, chain.from_iterable(parts)))


def _parts(connection: duckdb.DuckDBPyConnection, views: dict[str, str], query: str) -> Iterator[pa.RecordBatchReader]:
    dealt = {"chosen": f"SELECT *, place // {_FACES_AT_ONCE} AS part FROM main.chosen"} | _DEALT

    def answer(part: int, sources: dict[str, str]) -> pa.RecordBatchReader:
        named = {f"dealt_{table}": rows for table, rows in sources.items()}
        named |= {table: f"SELECT * EXCLUDE (part) FROM dealt_{table} WHERE part = {part}" for table in dealt} | views
        narrowed = ", ".join(f"{name} AS ({rows})" for name, rows in named.items())
        return connection.sql(f"WITH {narrowed} {query}").to_arrow_reader(_BATCH_ROWS)

    if (count := len(connection.table("chosen"))) <= _FACES_AT_ONCE:
        yield answer(0, dealt)
        return
    with tempfile.TemporaryDirectory(prefix="emotionet-") as scratch:
        with _frugal(connection):
            for table, rows in dealt.items():
                _set_aside(connection, f"dealt_{table}", rows, Path(scratch, table))
        for part in range(-(-count // _FACES_AT_ONCE)):
            yield answer(part, {})


@contextmanager
def _frugal(connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """Make DuckDB spill early. Dealing rows fills whatever memory it may use, and is no faster for it."""
    ((threads, memory),) = connection.sql(
        "SELECT current_setting('threads'), current_setting('memory_limit')"
    ).fetchall()
    connection.execute(f"SET threads = {min(threads, _DEALING_THREADS)}; SET memory_limit = '{_DEALING_MEMORY}'")
    yield
    connection.execute(f"SET memory_limit = '{memory}'; SET threads = {threads}")


def _set_aside(connection: duckdb.DuckDBPyConnection, view: str, rows: str, folder: Path) -> None:
    """Write each part's rows to files of its own, and make a view of them."""
    target, files = (duckdb.ConstantExpression(str(path)) for path in (folder, folder / "*" / "*.parquet"))
    ((count,),) = connection.execute(f"COPY ({rows}) TO {target} (FORMAT parquet, PARTITION_BY part)").fetchall()
    stored = f"FROM read_parquet({files}, hive_partitioning = true)" if count else f"{rows} LIMIT 0"
    connection.execute(f"CREATE OR REPLACE TEMP VIEW {view} AS {stored}")

"""Deals a lake's rows into parts of whole families, so that it is counted in flat memory and linear time.

DuckDB spills one large join well, but runs out of memory on the several at once that the views have.
"""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from emotionet_jobs.terminal import stopping

MOST_PARTS = 200  # each has a file open
_ROWS_AT_ONCE = 100_000
_PACKED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
# A family goes by the hash of its kept image. A URL that has given several joins their families, and all such go to
# part 0. Two keys with one hash only share a part.
_PLACES = """
    CREATE TEMP TABLE links AS
    SELECT hash(url) AS key, hash(coalesce(duplicate_of, image_id)) AS kept
    FROM downloads LEFT JOIN duplicates USING (image_id) WHERE image_id IS NOT NULL;
    CREATE TEMP TABLE spans AS SELECT key, min(kept) AS kept, max(kept) AS last FROM links GROUP BY key;
    CREATE TEMP TABLE joined AS SELECT DISTINCT kept FROM links SEMI JOIN (FROM spans WHERE kept <> last) USING (key);
    DROP TABLE links;
    CREATE TEMP TABLE url_places AS SELECT key, if(kept IN (FROM joined), 0, kept) AS place FROM spans;
    DROP TABLE spans;
    CREATE TEMP TABLE image_places AS
    SELECT key, min(if(kept IN (FROM joined), 0, kept)) AS place FROM (
        SELECT hash(image_id) AS key, hash(duplicate_of) AS kept FROM duplicates UNION ALL SELECT kept, kept FROM joined
    ) GROUP BY key
"""
_BY = {"sightings": "url", "downloads": "url", "tombstones": "value"}  # the others go by `image_id`


def parts(
    connection: duckdb.DuckDBPyConnection, inputs: dict[str, pa.Schema], count: int
) -> Iterator[dict[str, pa.Table]]:
    """Yield each part's rows of these tables and columns. The connection is closed once they are dealt."""
    with tempfile.TemporaryDirectory(prefix="emotionet-") as scratch:
        files = {table: [Path(scratch, f"{table}{part}") for part in range(count)] for table in inputs}
        with connection:
            connection.execute("SET preserve_insertion_order = false").execute(_PLACES)
            for table, schema in inputs.items():
                _deal(connection, table, schema, files[table])
        for part in range(count):
            yield {table: _taken(files[table][part]) for table in inputs}


def _deal(connection: duckdb.DuckDBPyConnection, table: str, schema: pa.Schema, paths: list[Path]) -> None:
    key = _BY.get(table, "image_id")
    query = f"""
        SELECT {", ".join(f"t.{name}" for name in schema.names)},
            (coalesce(place, hash({key})) % {len(paths)})::UTINYINT
        FROM {table} t LEFT JOIN {"url" if key == "url" else "image"}_places ON key = hash({key})
    """
    with ExitStack() as stack:
        sinks = (stack.enter_context(pa.OSFile(str(path), "wb")) for path in paths)
        writers = [stack.enter_context(pa.ipc.new_stream(sink, schema, options=_PACKED)) for sink in sinks]
        for batch in connection.sql(query).to_arrow_reader(_ROWS_AT_ONCE):
            stopping.check()
            part = batch.column(len(schema)).to_numpy()
            rows, start = batch.select(schema.names).cast(schema).take(np.argsort(part, kind="stable")), 0
            for writer, size in zip(writers, np.bincount(part).tolist(), strict=False):
                writer.write_batch(rows.slice(start, size))
                start += size


def _taken(path: Path) -> pa.Table:
    with pa.OSFile(str(path)) as file:
        rows = pa.ipc.open_stream(file).read_all().combine_chunks()
    path.unlink()
    return rows

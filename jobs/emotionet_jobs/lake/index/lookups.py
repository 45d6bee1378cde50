"""Finds the rows that have given keys, without reading the commits that hold none.

A segment is a Parquet file of sorted 64-bit numbers: a key's hash, and in the low bits the commit that holds it. The
highest bits say which row group a number is in.
"""

import hashlib
from collections.abc import Collection, Sequence
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.index import segments
from emotionet_jobs.lake.index.segments import Index, Segment
from emotionet_schemas.tables import TABLES

Hashes = NDArray[np.uint64]

KEYS = {
    "sightings": ["url"],
    "downloads": ["url", "image_id", "crawl_id"],
    "images": ["image_id", "status"],
    "duplicates": ["image_id", "duplicate_of"],
    "tombstones": ["value", "kind"],
}
_MOST_ROWS = 2_000_000
_COMMIT = np.uint64((1 << 16) - 1)  # a segment has fewer commits than this
_ROWS_A_GROUP = 4096
_ENTRIES = pa.schema([("entry", pa.uint64())])
_SECONDS_A_ROW, _SECONDS_A_FILE = 3e-8, 0.004
_FILES_AT_ONCE = 16  # share one table of the keys


def _write(table: str, column: str, lake: Lake, numbers: range, file: BinaryIO) -> None:
    keys = (lake.read(lake.file(table, number), [column])[column].unique() for number in numbers)
    entries = np.sort(np.concatenate([_hashes(some) | np.uint64(place) for place, some in enumerate(keys)]))
    count = 1 + len(entries) // _ROWS_A_GROUP
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(file, _ENTRIES, write_page_checksum=True, **plain) as writer:
        for group in np.split(entries, np.searchsorted(_groups(entries, count), np.arange(1, count))):
            writer.write_table(pa.table([group], _ENTRIES), row_group_size=len(group) + 1)


INDEXES = {
    (table, column): Index(column, table, partial(_write, table, column), _MOST_ROWS)
    for table, columns in KEYS.items()
    for column in columns
}


def rows(
    lake: Lake,
    table: str,
    column: str,
    values: pa.Array | pa.ChunkedArray | Collection[str],
    columns: Sequence[str] | None = None,
    stop: int | None = None,
) -> pa.Table:
    """Return, in the table's order, the rows whose `column` is one of `values`, of the commits before `stop`."""
    keys = pc.unique(values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(list(values), pa.string()))
    keys, schema = keys.drop_null().cast(pa.string()), TABLES[table]
    schema = pa.schema(map(schema.field, columns or schema.names))
    numbers = commits(lake, table, column, keys, stop)
    return among(lake, [lake.file(table, number) for number in numbers], column, keys, schema)


def among(lake: Lake, names: Sequence[str], column: str, keys: pa.Array, schema: pa.Schema) -> pa.Table:
    """Return the rows of these files whose `column` is one of `keys`."""
    runs = [names[start : start + _FILES_AT_ONCE] for start in range(0, len(names), _FILES_AT_ONCE)]
    found = lake.spread(partial(_read, lake, column, keys, schema), runs, _SECONDS_A_FILE * len(names))
    return pa.concat_tables([pa.Table.from_batches([], schema), *found])


def commits(lake: Lake, table: str, column: str, keys: pa.Array, stop: int | None = None) -> list[int]:
    """Return, in order, the commits before `stop` that may hold one of these keys."""
    stop = lake.count(table) if stop is None else stop
    cover = segments.cover(lake, INDEXES[table, column], stop if len(keys) else 0)
    found = [[segment.numbers.start] for segment in cover if not segment.name]
    if stored := [segment for segment in cover if segment.name]:
        seconds = sum(_SECONDS_A_ROW * min(segment.rows, len(keys) * _ROWS_A_GROUP) for segment in stored)
        found += lake.spread(partial(_search, lake, np.sort(_hashes(keys))), stored, seconds)
    return sorted(number for numbers in found for number in numbers if number < stop)


def _search(lake: Lake, hashes: Hashes, segment: Segment) -> list[int]:
    try:
        with lake.storage.open(str(segment.name)) as stored:
            file = pq.ParquetFile(stored, pre_buffer=not lake.storage.is_local, page_checksum_verification=True)
            groups = np.unique(_groups(hashes, file.num_row_groups)).tolist()
            entries = file.read_row_groups(groups, use_threads=False)["entry"].to_numpy()
    except (OSError, KeyError, pa.ArrowException, UnicodeDecodeError):
        segments.discard(lake, segment)
        return list(segment.numbers)
    starts, stops = np.searchsorted(entries, hashes), np.searchsorted(entries, hashes | _COMMIT, "right")
    counts = stops - starts
    hits = np.repeat(stops - np.cumsum(counts), counts) + np.arange(counts.sum())
    return [segment.numbers[place] for place in np.unique(entries[hits] & _COMMIT).tolist()]


def _read(lake: Lake, column: str, keys: pa.Array, schema: pa.Schema, names: Sequence[str]) -> pa.Table:
    held = [lake.read(name, [column])[column] for name in names]
    is_wanted = pc.is_in(pa.chunked_array([chunk for some in held for chunk in some.chunks], pa.string()), keys)
    found, start = [pa.Table.from_batches([], schema)], 0
    for name, some in zip(names, held, strict=True):
        if pc.any(wanted := is_wanted[start : (start := start + len(some))]).as_py():
            found.append(lake.read(name, schema.names).filter(wanted).select(schema.names).cast(schema))
    return pa.concat_tables(found)


def _hashes(keys: pa.Array) -> Hashes:
    texts = keys.drop_null().cast(pa.binary()).to_pylist()
    digests = b"".join([hashlib.blake2s(text, digest_size=8).digest() for text in texts])
    return np.asarray(np.frombuffer(digests, "<u8") & ~_COMMIT)


def _groups(entries: Hashes, count: int) -> NDArray[np.int64]:
    return (entries >> np.uint64(32)).astype(np.int64) * count >> 32

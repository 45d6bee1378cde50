"""Scratch files of rows, which tasks hand to each other in slices. The driver holds only their places."""

import itertools
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake

Item = TypeVar("Item")

_MOST_HELD_BYTES = 32 << 20


class Slice(NamedTuple):
    name: str
    offset: int
    length: int
    rows: int
    size: int  # in memory


@contextmanager
def scratch(lake: Lake) -> Iterator[str]:
    """Yield a folder for slices, which ends with the block."""
    lake.storage.make_folder(folder := lake.staged_name())
    try:
        yield folder
    finally:
        lake.storage.delete_folder(folder)


def write(lake: Lake, folder: str, tables: Sequence[pa.Table]) -> list[Slice]:
    """Write tables as the slices of one file."""
    if not tables:
        return []
    name, offset, written = f"{folder}/{uuid.uuid4().hex}", 0, []
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with lake.storage.write(name) as file:
        for rows in tables:
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema, options=options) as stream:
                stream.write_table(rows)
            file.write(data := sink.getvalue())
            written.append(Slice(name, offset, len(data), len(rows), rows.nbytes))
            offset += len(data)
    return written


def read(lake: Lake, wanted: Iterable[Slice], schema: pa.Schema) -> pa.Table:
    tables = [pa.Table.from_batches([], schema)]
    for name, some in itertools.groupby(sorted(wanted), lambda each: each.name):
        with lake.storage.open(name) as file:
            tables += [pa.ipc.open_stream(file.read_at(each.length, each.offset)).read_all() for each in some]
    return pa.concat_tables(tables)


def scatter(lake: Lake, folder: str, count: int, tables: Iterable[pa.Table]) -> list[tuple[int, Slice]]:
    """Deal rows into so many partitions by the hash of their `url`. Return the slices, each with its partition."""
    dealt: list[tuple[int, Slice]] = []
    for some in grouped(((rows, rows.nbytes) for rows in tables if len(rows)), _MOST_HELD_BYTES):
        rows = pa.concat_tables(some)
        query = f"SELECT (md5_number_lower(url) % {count})::INT FROM given"
        numbers = duckdb_views.select(lake, query, [], given=rows.select(["url"]))[0].to_numpy()
        rows = rows.take(np.argsort(numbers, kind="stable"))
        found, sizes = np.unique(numbers, return_counts=True)
        cut = [rows.slice(stop - size, size) for stop, size in zip(np.cumsum(sizes), sizes, strict=True)]
        dealt += zip(found.tolist(), write(lake, folder, cut), strict=True)
    return dealt


def partitions(scattered: Iterable[list[tuple[int, Slice]]], count: int) -> list[list[Slice]]:
    """Gather what several tasks have scattered."""
    found: list[list[Slice]] = [[] for _ in range(count)]
    for number, each in itertools.chain.from_iterable(scattered):
        found[number].append(each)
    return found


def grouped(weighed: Iterable[tuple[Item, float]], most: float) -> Iterator[list[Item]]:
    """Yield runs of items that weigh at most so much, unless one alone weighs more."""
    group: list[Item] = []
    total = 0.0
    for item, weight in weighed:
        if group and total + weight > most:
            yield group
            group, total = [], 0
        group.append(item)
        total += weight
    if group:
        yield group

"""A run's journal: rows that are safe from a crash, and wait in its staging folder until they make a large commit.

An entry is a Parquet file, written in a step once its packs are. One that cannot be read is still being written, or
was cut short, and its work is done again. Any run may commit any journal. An entry is deleted after its commit, and to
commit it a second time adds nothing.
"""

import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from emotionet_jobs.lake import appends, locks, packs
from emotionet_jobs.lake.commits import STAGING, Damaged, Lake, parquet_bytes
from emotionet_jobs.lake.crawls import slices
from emotionet_jobs.lake.packs import ORIGINALS, PackReader, PackWriter
from emotionet_schemas.tables import DOWNLOADS

MOST_ROWS = 100_000  # in a commit
SMALL_PACK_BYTES = 8 << 20  # no committed row points into a smaller pack of a journal
_THREADS = 8
_SECONDS_A_BYTE = 5e-9  # to copy


class Entry(NamedTuple):
    name: str
    rows: int


def queue_folder(run: str) -> str:
    """Return where a run keeps the requests that it has planned. They are void once that folder is deleted."""
    return f"{STAGING}/{run}/queue"


def secrets_folder(run: str) -> str:
    """Return where a run keeps the `address` in full of each `url` that is stored without its keys."""
    return f"{STAGING}/{run}/secrets"


def drop_secrets(lake: Lake, run: str, urls: pa.ChunkedArray) -> None:
    """Take these URLs out of a run's secrets."""
    for name in (f"{secrets_folder(run)}/{file}" for file in lake.storage.names(secrets_folder(run))):
        with suppress(Damaged, FileNotFoundError):  # that run is still writing the file, or has just deleted it
            if pc.any(gone := pc.is_in((rows := lake.read(name))["url"], urls)).as_py():
                with lake.replacing(name) as file:
                    pq.write_table(rows.filter(pc.invert(gone)), file)


def add(lake: Lake, table: str, rows: pa.Table, label: str | None = None) -> None:
    """Note rows of `sightings`, `searches` or `downloads`. Those with a `label` of their own are never committed."""
    if len(rows):
        lake.storage.make_folder(_folder(lake.run))
        name = f"{_folder(lake.run)}/{time.time_ns():016x}-{uuid.uuid4().hex[:8]}-{len(rows)}.{label or table}"
        with lake.storage.write(name) as file:
            file.write(parquet_bytes(table, rows))


def entries(lake: Lake, runs: Iterable[str], label: str) -> list[Entry]:
    """Return the entries of these runs for one table, oldest first."""
    files = ((run, file) for run in runs for file in lake.storage.entries(_folder(run)) if file.extension == label)
    return [Entry(f"{_folder(run)}/{f.base_name}", int(f.base_name.split("-")[2].split(".")[0])) for run, f in files]


def read(lake: Lake, wanted: Sequence[Entry]) -> dict[Entry, pa.Table]:
    """Return the rows of those entries that are whole."""

    def rows_of(entry: Entry) -> pa.Table | None:
        with suppress(Damaged, FileNotFoundError):
            return lake.read(entry.name)
        return None

    with ThreadPoolExecutor(_THREADS) as pool:
        return {entry: rows for entry, rows in zip(wanted, pool.map(rows_of, wanted), strict=True) if rows is not None}


def commit(lake: Lake, runs: Sequence[str]) -> None:
    """Commit all that waits in the journals of these runs, in a step."""
    if not any(lake.storage.entries(_folder(run)) for run in runs):
        return
    with _lock(lake):
        steps = entries(lake, runs, "searches")  # listed first, as each is written after the sightings that it counts
        if found := read(lake, listed := entries(lake, runs, "sightings")):
            appends.commit_sightings(lake, pa.concat_tables(found.values()))
            _delete(lake, found)
        if len(found) == len(listed) and (found := read(lake, steps)):
            appends.commit_searches(lake, pa.concat_tables(found.values()))
            _delete(lake, found)
        for batch in _batches(lake, runs, MOST_ROWS):  # listed once, as a live run never stops adding to it
            _commit_downloads(lake, batch)


def commit_batch(lake: Lake, size: int) -> pa.Table | None:
    """Commit this run's oldest downloads, at most so many, in a step. Return them, or None if none waited."""
    with _lock(lake):
        batch = next(_batches(lake, [lake.run], size), None)
        return None if batch is None else _commit_downloads(lake, batch)


def clear(lake: Lake, run: str) -> None:
    """Delete what was cut short of a journal that is committed, and the run's queue. No step may be under way."""
    for folder in (_folder(run), queue_folder(run)):
        if lake.storage.entries(folder):
            lake.storage.delete_folder(folder)


def small_packs(lake: Lake, rows: pa.Table) -> dict[str, int]:
    """Return the size of each pack of these downloads that is missing, or will be copied when they are committed."""
    names = rows["pack"].unique().drop_null().to_pylist()
    sizes = [info.size or 0 for info in lake.storage.filesystem.get_file_info(list(map(lake.storage.path, names)))]
    return {name: size for name, size in zip(names, sizes, strict=True) if size < SMALL_PACK_BYTES}


def _batches(lake: Lake, runs: Sequence[str], size: int) -> Iterator[dict[Entry, pa.Table]]:
    groups = slices.grouped(((entry, entry.rows) for entry in entries(lake, runs, "downloads")), size)
    return filter(None, map(partial(read, lake), groups))


def _commit_downloads(lake: Lake, batch: dict[Entry, pa.Table]) -> pa.Table:
    rows, small = _in_large_packs(lake, pa.concat_tables(batch.values()))
    # Larger files come first, so that the best of several copies is the one that is kept.
    appends.commit_downloads(lake, rows.sort_by([("pack_length", "descending"), ("url", "ascending")]))
    _delete(lake, batch)
    for pack in small:
        lake.storage.delete(pack)
    return rows


def _in_large_packs(lake: Lake, rows: pa.Table) -> tuple[pa.Table, list[str]]:
    """Copy the small packs into large ones, and return them too. A URL whose bytes are gone is left to a later run."""
    small = small_packs(lake, rows)

    def is_in(some: Iterable[str]) -> pa.ChunkedArray:
        return pc.is_in(rows["pack"], pa.array(some, pa.string()))

    groups = [rows.filter(is_in(group)) for group in slices.grouped(small.items(), packs.PACK_BYTES // 2)]
    copied = lake.spread(partial(_copied, lake), groups, _SECONDS_A_BYTE * sum(small.values()))
    return pa.concat_tables([rows.filter(pc.invert(is_in(small))), *copied]), list(small)


def _copied(lake: Lake, rows: pa.Table) -> pa.Table:
    copies = []
    with PackReader(lake) as old, PackWriter(lake, ORIGINALS) as new:
        for row in rows.to_pylist():
            with suppress(Damaged):
                copies.append(row | new.add(row["image_id"], old.read(row)))
    return pa.Table.from_pylist(copies, DOWNLOADS)


def _delete(lake: Lake, committed: Iterable[Entry]) -> None:
    for entry in committed:
        lake.storage.delete(entry.name)


def _lock(lake: Lake) -> AbstractContextManager[None]:
    return locks.held(lake, "journal", "another run that is committing a crawl's journal")


def _folder(run: str) -> str:
    return f"{STAGING}/{run}/journal"

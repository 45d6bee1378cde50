"""Changes some rows of a table in every file that holds any. The run must be alone in the lake."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.terminal import progress

Item = TypeVar("Item")
Pick = Callable[[pa.Table], pa.ChunkedArray]

_ROWS_A_PICK = 1_000_000  # a pick may cost as much to set up as to apply to so many rows
_THREADS = 4


def drop(lake: Lake, table: str, columns: list[str], is_gone: Pick) -> None:
    """Remove the rows that `is_gone` picks by these columns."""
    change(lake, table, columns, is_gone, lambda rows, gone: rows.filter(pc.invert(gone)))


def change(
    lake: Lake, table: str, columns: list[str], pick: Pick, changed: Callable[[pa.Table, pa.ChunkedArray], pa.Table]
) -> None:
    """Replace each file in which `pick` marks a row with what `changed` makes of its rows and those marks."""

    def rewrite(marked: tuple[str, pa.ChunkedArray]) -> None:
        lake.rewrite(marked[0], changed(lake.read(marked[0]), marked[1]))

    names, done = lake.files(table), 0
    with progress.bar(f"Erasing from {table}", len(names)) as update:
        for files in _together(lake, names, columns):
            marks, start, marked = pick(pa.concat_tables(files.values())), 0, []
            for name, rows in files.items():
                if pc.any(own := marks[start : (start := start + len(rows))]).as_py():
                    marked.append((name, own))
            in_threads(rewrite, marked)
            update(done := done + len(files))


def in_threads(function: Callable[[Item], None], items: list[Item]) -> None:
    with ThreadPoolExecutor(_THREADS) as pool:
        for call in [pool.submit(copy_context().run, function, item) for item in items]:
            call.result()


def _together(lake: Lake, names: list[str], columns: list[str]) -> Iterator[dict[str, pa.Table]]:
    files: dict[str, pa.Table] = {}
    count = 0
    for name in names:
        files[name] = lake.read(name, columns).select(columns)
        if (count := count + len(files[name])) >= _ROWS_A_PICK or name == names[-1]:
            yield files
            files, count = {}, 0

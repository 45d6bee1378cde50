"""An index is a few immutable segments, each made from a range of one table's commits.

A commit that no segment covers is read itself, so no result depends on an index. Small segments are merged by making
a larger one from the commits. `Lake.rewrite` deletes the segments of the commit that it replaces.
"""

import itertools
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

from emotionet_jobs.lake.commits import INDEX, Lake

LEAST_ROWS = 8000  # fewer are read as quickly from the commits
ROWS_A_FILE = 1000  # opening a file costs as much as reading so many rows
_GROWTH = 4  # a merge multiplies its first segment by this at least, so a row is indexed only a few times
_SEGMENTS_A_ROUND = 16  # bounds how long a step lasts


@dataclass(frozen=True)
class Index:
    """A kind of index. `write` makes a segment from some commits, on an executor or the driver."""

    name: str  # changed when the layout of its files is
    table: str
    write: Callable[[Lake, range, BinaryIO], None]
    most_rows: int  # in a segment, unless one commit has more
    seconds_a_row: float = 1e-6  # to write
    sized_by: str | None = None  # the table whose rows count, if it is another of the same batches


@dataclass(frozen=True)
class Segment:
    """Some commits, and the file that indexes them. Without one, it is a single commit that must be read itself."""

    numbers: range
    name: str | None = None
    rows: int = 0


def cover(lake: Lake, index: Index, stop: int) -> list[Segment]:
    """Return, in order, segments that cover each commit before `stop` once. The last may reach beyond `stop`.

    A segment's file can be gone by the time that it is read, or damaged. Its commits must then be read instead.
    """
    return list(_cover(_stored(lake, index), stop))


def discard(lake: Lake, segment: Segment) -> None:
    """Have a segment that cannot be read written again. One who only reads the lake leaves it."""
    if lake.run and segment.name:
        lake.storage.delete(segment.name)


def refresh(lake: Lake, indexes: Sequence[Index], stop: int = sys.maxsize) -> bool:
    """Write some of the segments that are due, in a step, and return whether there were any.

    Commits from `stop` on are left without one.
    """
    due = list(itertools.islice(((i, s) for i in indexes for s in _due(lake, i, stop)), _SEGMENTS_A_ROUND))
    seconds = sum(index.seconds_a_row * segment.rows for index, segment in due)
    for (index, segment), staged in zip(due, lake.spread(partial(_stage, lake), due, seconds), strict=True):
        lake.storage.make_folder(f"{INDEX}/{index.table}")
        lake.storage.replace(staged, str(segment.name))
    return bool(due)


def _stored(lake: Lake, index: Index) -> list[Segment]:
    folder, pattern = f"{INDEX}/{index.table}", re.compile(rf"{re.escape(index.name)}-(\d{{8}})-(\d{{8}})\.(\d+)")
    matches = filter(None, map(pattern.fullmatch, sorted(lake.storage.names(folder))))
    return [Segment(range(int(match[1]), int(match[2])), f"{folder}/{match[0]}", int(match[3])) for match in matches]


def _cover(stored: list[Segment], stop: int) -> Iterator[Segment]:
    longest = {segment.numbers.start: segment for segment in sorted(stored, key=lambda segment: segment.numbers.stop)}
    number = 0
    while number < stop:
        yield (segment := longest.get(number, Segment(range(number, number + 1))))
        number = segment.numbers.stop


def _due(lake: Lake, index: Index, most: int) -> Iterator[Segment]:
    """Delete the segments that larger ones have replaced, and yield those that should be written."""
    stored, count = _stored(lake, index), min(most, lake.count(index.table))
    parts = list(_cover([segment for segment in stored if segment.numbers.stop <= count], count))
    for segment in set(stored) - set(parts):
        discard(lake, segment)

    def rows_of(part: Segment) -> int:
        name = lake.file(index.sized_by or index.table, part.numbers.start)
        return part.rows or ROWS_A_FILE + lake.row_count(name)

    sizes: list[int] = []
    first = 0
    while first < len(parts):
        stop, total = first, 0
        while stop < len(parts):
            sizes += map(rows_of, parts[len(sizes) : stop + 1])
            if stop > first and total + sizes[stop] > index.most_rows:
                break
            stop, total = stop + 1, total + sizes[stop]
        if total >= (_GROWTH * sizes[first] if parts[first].name else LEAST_ROWS):
            numbers = range(parts[first].numbers.start, parts[stop - 1].numbers.stop)
            yield Segment(
                numbers, f"{INDEX}/{index.table}/{index.name}-{numbers.start:08d}-{numbers.stop:08d}.{total}", total
            )
            first = stop
        else:
            first += 1


def _stage(lake: Lake, due: tuple[Index, Segment]) -> str:
    index, segment = due
    with lake.storage.write(staged := lake.staged_name()) as file:
        index.write(lake, segment.numbers, file)
    return staged

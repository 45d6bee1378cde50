"""Stores a lake's tallies, and gives readers today's.

A note names the position that the tallies have reached, and a few files that add up to them. A reader adds what the
commits since have changed, so no result depends on what is stored. Rewriting a counted commit deletes it all.
"""

import uuid
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from emotionet_jobs.lake import locks, runs
from emotionet_jobs.lake.commits import TALLY_FILES, TALLY_NOTE, Lake, parquet_writer
from emotionet_jobs.lake.index import notes
from emotionet_jobs.lake.tallies import sums
from emotionet_jobs.lake.tallies.progression import Position, Present
from emotionet_jobs.lake.tallies.sums import SUMS, TALLIES
from emotionet_schemas.errors import UserError

ROWS_A_STRIDE = 100_000  # of one table; their families are held in memory
_MOST_BEHIND = 1.25  # a lake that has grown by more, and by more than a few strides, is quicker to count afresh
_FEW_STRIDES = 4
_GROWTH = 4  # a file is merged once those after it are a quarter of its size, so a sum is rewritten only a few times
_WAITING_FOR = "another run to count the lake"
_UNREADABLE = (OSError, ValueError, KeyError, TypeError, pa.ArrowException)


class _Lost(Exception):
    """A file of tallies is damaged, or a run has just merged it into another."""


@dataclass(frozen=True)
class Stored:
    position: Position
    files: dict[str, int]  # the rows of each, oldest first


def refresh(lake: Lake) -> bool:
    """Bring the stored tallies up to date, in a step, and return whether they were behind."""
    with locks.held(lake, "tallies", _WAITING_FOR):
        present, stored = Present(lake), _stored(lake)
        if stored and stored.position == present.position:
            return False
        with suppress(_Lost):
            if stored and _is_near(present, stored.position):
                while stored.position != present.position:
                    stored = _stride(present, stored)
                return True
        _store(lake, {}, present.position, present.recount(TALLIES))
        return True


def advance(lake: Lake) -> bool:
    """Count one stride, in a step, if more than that is annotated, so that a long run leaves little for its end."""
    with locks.held(lake, "tallies", _WAITING_FOR), suppress(_Lost):
        present, stored = Present(lake), _stored(lake)
        if stored is None or not present.follows(stored.position):
            stored = Stored(present.start, {})
        stop = present.towards(stored.position, ROWS_A_STRIDE)
        if stop.commits["annotations"] < present.position.commits["annotations"] and _is_near(present, stored.position):
            _stride(present, stored)
            return True
    return False


def count_reviews(lake: Lake) -> None:
    """Spare readers the reviews that are not counted yet, unless that would take long or the lake cannot be written."""
    present, stored = Present(lake), _stored(lake)
    if stored and stored.position.reviews < present.position.reviews and _is_within_reach(present, stored.position):
        with suppress(UserError), runs.present(lake) as writer, runs.step(writer):
            refresh(writer)


def current(lake: Lake, *names: str) -> dict[str, pa.Table]:
    """Return some of the `TALLIES`, from all rows if need be."""
    present = Present(lake)
    return _caught_up(present, names) or _apart(present.recount(names), names)


def at_hand(lake: Lake, *names: str) -> dict[str, pa.Table]:
    """Return some of the `TALLIES`, or nothing if that would take reading the whole lake."""
    return _caught_up(Present(lake), names) if lake.storage.exists(TALLY_NOTE) else {}


def _caught_up(present: Present, names: Collection[str]) -> dict[str, pa.Table]:
    lake, now = present.lake, present.position
    stored = _stored(lake)
    if stored is None or not _is_within_reach(present, stored.position):
        return {}
    try:
        parts = [_read(lake, name, names) for name in stored.files]
    except _Lost:
        return {}
    if not sums.heed_reviews(names):
        now = replace(now, reviews=stored.position.reviews, last_review=stored.position.last_review)
    if stored.position != now:
        parts.append(present.gain(stored.position, now, names))
        if _stored(lake) != stored:  # commits may have been rewritten while they were read
            return {}
    return _apart(sums.total(parts), names)


def _apart(rows: pa.Table, names: Collection[str]) -> dict[str, pa.Table]:
    return {name: sums.one(rows, name) for name in names}


def _is_within_reach(present: Present, earlier: Position) -> bool:
    return present.follows(earlier) and present.towards(earlier, ROWS_A_STRIDE) == present.position


def _stride(present: Present, stored: Stored) -> Stored:
    stop = present.towards(stored.position, ROWS_A_STRIDE)
    return _store(present.lake, stored.files, stop, present.gain(stored.position, stop, TALLIES))


def _is_near(present: Present, earlier: Position) -> bool:
    now = present.position
    return present.follows(earlier) and (
        now.commits["downloads"] <= _MOST_BEHIND * earlier.commits["downloads"]
        or present.towards(earlier, _FEW_STRIDES * ROWS_A_STRIDE).commits["downloads"] == now.commits["downloads"]
    )


def _stored(lake: Lake) -> Stored | None:
    note = notes.read(lake, TALLY_NOTE)
    if note and note["rules"] == sums.rules() and all(map(lake.storage.exists, note["files"])):
        return Stored(Position(**note["position"]), note["files"])
    return None


def _read(lake: Lake, name: str, names: Collection[str]) -> pa.Table:
    """Each tally has one row group, in the order of `TALLIES`."""
    groups = [place for place, tally in enumerate(TALLIES) if tally in names]
    with suppress(*_UNREADABLE), lake.storage.open(name) as file:
        return pq.ParquetFile(file, page_checksum_verification=True).read_row_groups(groups, use_threads=False)
    if lake.run:
        lake.storage.delete(name)  # so that the next run counts afresh
    raise _Lost


def _store(lake: Lake, files: dict[str, int], position: Position, gain: pa.Table) -> Stored:
    files = dict(files)
    while files and _GROWTH * gain.num_rows >= [*files.values()][-1]:
        gain = sums.total([gain, _read(lake, files.popitem()[0], TALLIES)])
    lake.storage.make_folder(TALLY_FILES)
    name = f"{TALLY_FILES}/{uuid.uuid4().hex}.parquet"
    with lake.storage.write(name) as file, parquet_writer(file, SUMS) as writer:
        for tally in TALLIES:
            rows = gain.filter(pc.equal(gain["tally"], tally))
            writer.write_table(rows, row_group_size=rows.num_rows + 1)
    stored = Stored(position, files | {name: gain.num_rows})
    notes.write_for_folder(lake, TALLY_NOTE, {"rules": sums.rules(), **asdict(stored)}, stored.files)
    return stored

"""Commits reviews, which come one at a time and must not wait for a job's batch.

A file for each would soon be thousands. So the table's last file grows until it is full: it is replaced, in one
rename, by its rows and the new ones. That takes a lock of the table's own, and no step.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from emotionet_jobs.lake import locks, migration, numbering, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_schemas.errors import UserError
from emotionet_schemas.tables import REVIEWS

FILE_ROWS = 1000


def lock(lake: Lake) -> AbstractContextManager[None]:
    """Enclose any change to the files of `reviews`."""
    return locks.held(lake, "reviews", "another command to save its reviews")


@contextmanager
def opened(lake: Lake) -> Iterator["Ledger"]:
    with runs.present(lake) as lake:
        yield Ledger(lake)


class Ledger:
    """One run's way to add reviews. Threads may share it."""

    def __init__(self, lake: Lake) -> None:
        self._lake, self._turn = lake, threading.Lock()
        self._tombstones: set[str] = set()
        self._forgotten: set[str] = set()

    def add(self, reviews: Sequence[Mapping[str, Any]]) -> int:
        """Commit all of these or none, durably, and return the last one's `sequence`."""
        lake = self._lake
        with self._turn:
            if not lake.is_migrated():  # an earlier release would not erase reviews with their images
                with runs.alone(lake):
                    migration.migrate(lake)
            with lock(lake):
                self._refuse_forgotten(reviews)
                return self._commit(reviews)

    def _commit(self, reviews: Sequence[Mapping[str, Any]]) -> int:
        lake, files = self._lake, self._lake.files("reviews")
        # A spreadsheet can leave a last file so long that reading it whole would hold up the next save.
        is_full = not files or lake.row_count(files[-1]) >= FILE_ROWS
        last = lake.read(files[-1], ["sequence"] if is_full else None) if files else REVIEWS.empty_table()
        before = last["sequence"][-1].as_py() if last.num_rows else lake.latest("reviews").get("sequence", -1)
        now = datetime.now(UTC)
        rows = [{**review, "sequence": before + n, "reviewed_at": now} for n, review in enumerate(reviews, 1)]
        new = pa.Table.from_pylist(rows, REVIEWS)
        if not is_full:
            lake.rewrite(files[-1], pa.concat_tables([last.cast(REVIEWS), new]))
        else:
            numbering.verify(lake, ["reviews"])  # or the new file would take a lost one's number, and hide the loss
            lake.append("reviews", lambda: new)
            numbering.record(lake, ["reviews"])
        return int(before + len(rows))

    def _refuse_forgotten(self, reviews: Sequence[Mapping[str, Any]]) -> None:
        """A tombstone that comes after this check is swept after this commit, as the sweep takes the lock too."""
        for name in set(self._lake.files("tombstones")) - self._tombstones:
            rows = self._lake.read(name, ["kind", "value"]).to_pylist()
            self._forgotten.update(row["value"] for row in rows if row["kind"] == "image")
            self._tombstones.add(name)
        if gone := self._forgotten.intersection(review["image_id"] for review in reviews):
            raise UserError(f"the image {min(gone)} has been forgotten, so nothing was saved")

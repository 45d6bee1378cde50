"""Verifies a lake: that every commit is there and readable, that tables agree, and that every stored byte is intact."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import duckdb

from emotionet_jobs.lake import chores, codings, duckdb_views, models, numbering, runs
from emotionet_jobs.lake.batches import NO_ORIGINAL, examined_images, face_keys, kept_faces
from emotionet_jobs.lake.commits import Damaged, Lake
from emotionet_jobs.lake.crawls import journal
from emotionet_jobs.lake.packs import PackReader
from emotionet_jobs.terminal import progress
from emotionet_schemas.statuses import Status
from emotionet_schemas.tables import PER_CODING, POINTER, TABLES

Row = dict[str, Any]
Commit = tuple[str, int, str | None]  # a table, a number and a model

_THREADS = 4
_UNFILTERED = f"""
    SELECT image_id FROM downloads WHERE status = '{Status.FETCHED}' EXCEPT SELECT image_id FROM images
"""


@dataclass
class Findings:
    """What is wrong with a lake. `faults` says it in words, and counts the images that each concerns."""

    faults: Counter[str] = field(default_factory=Counter)
    commits: list[Commit] = field(default_factory=list)  # missing or unreadable
    originals: set[str] = field(default_factory=set)  # the images that have a damaged original
    crops: dict[int, set[str]] = field(default_factory=dict)  # by batch, the images that must be filtered again
    codings: list[str] = field(default_factory=list)  # files of coded videos that cannot be read
    stale: set[int] = field(default_factory=set)  # the batches whose annotations are not those of their faces
    unswept: bool = False  # a tombstone covers something that is still there
    members: int = 0  # how many were verified
    deleted: int = 0  # originals that were deleted to save space, which is no fault
    waiting: int = 0  # downloads in the journals of crawls

    def add(self, other: "Findings") -> None:
        self.faults.update(other.faults)
        self.originals |= other.originals
        self.crops |= other.crops
        self.stale |= other.stale
        self.unswept |= other.unswept
        self.members += other.members
        self.deleted += other.deleted


def examine_beside_runs(lake: Lake) -> Findings:
    """Examine a lake that may be read-only, or in use. What another run is just rewriting is not damage."""
    with suppress(Damaged, duckdb.Error):
        found = examine(lake)
        if not found.faults or not runs.names(lake):
            return found
    with runs.present(lake) as lake, runs.step(lake):
        return examine(lake)


def examine(lake: Lake) -> Findings:
    """Read the whole lake. The bytes are verified once all commits can be read."""
    found = damaged_commits(lake)
    if found.commits or found.codings:
        return found
    found.faults.update({f"{name} is missing": 0 for name in codings.missing(lake)})
    if model_id := models.chosen(lake):
        try:
            models.load(lake, model_id)
        except Damaged as damage:
            found.faults[f"{damage.name} {damage.fault}"] = 0
    # Counted first, so that what a run commits meanwhile is left for the next check.
    counts = {table: lake.count(table) for table in ("duplicates", "images", "downloads")}
    with duckdb_views.connect(lake, ["downloads", "images", "tombstones"]) as connection:
        unfiltered, forgotten = (
            {image for (image,) in connection.execute(query).fetchall()}
            for query in (_UNFILTERED, "SELECT value FROM tombstones WHERE kind = 'image'")
        )
    found.unswept = bool(codings.of_images(lake, forgotten))
    shown = models.shown(lake)
    counts["annotations"] = lake.count("annotations", shown)
    check = partial(_examine_batch, lake, counts, shown, unfiltered, forgotten)
    with ThreadPoolExecutor(_THREADS) as pool, progress.bar("Verifying bytes", counts["downloads"]) as update:
        for done, batch in enumerate(pool.map(check, range(counts["downloads"])), 1):
            found.add(batch)
            update(done)
    _examine_journals(lake, found, forgotten)
    if found.unswept or chores.pending(lake):
        found.faults["a `forget`, a repair or --redetect has not finished"] = 0
    return found


def _examine_journals(lake: Lake, found: Findings, forgotten: set[str]) -> None:
    """Verify the bytes that will be committed as they are. The others are verified when they are copied."""
    for entry in journal.entries(lake, runs.names(lake), "downloads"):
        for rows in journal.read(lake, [entry]).values():
            found.waiting += len(rows)
            found.unswept |= not forgotten.isdisjoint(rows["image_id"].to_pylist())
            small = journal.small_packs(lake, rows)
            with PackReader(lake) as packs:
                for row in rows.select(POINTER.names).to_pylist():
                    if row["pack"] and row["pack"] not in small:
                        _is_intact(packs, found, row)


def _is_intact(packs: PackReader, found: Findings, *members: Row) -> bool:
    try:
        for member in members:
            packs.verify(member)
        found.members += len(members)
    except Damaged as damage:
        found.faults[f"{damage.name} {damage.fault}"] += 1
        return False
    return True


def damaged_commits(lake: Lake) -> Findings:
    found = Findings(commits=numbering.missing(lake))
    found.faults.update({f"{lake.file(*commit)} is missing": 0 for commit in found.commits})

    def fault(commit: Commit) -> str | None:
        try:
            columns = lake.schema(lake.file(*commit)).names
            lake.read(lake.file(*commit))
        except Damaged as damage:
            return f"{damage.name} {damage.fault}"
        return None if TABLES[commit[0]].names[0] in columns else f"{lake.file(*commit)} is of another table"

    for damage in codings.unreadable(lake):
        found.codings.append(damage.name)
        found.faults[f"{damage.name} {damage.fault}"] = 0
    tables = [table for table in TABLES if table not in PER_CODING]
    commits = [(t, n, model) for t in tables for model, numbers in lake.listing(t).items() for n in sorted(numbers)]
    with ThreadPoolExecutor(_THREADS) as pool:
        for commit, words in zip(commits, pool.map(fault, commits), strict=True):
            if words:
                found.commits.append(commit)
                found.faults[words] = 0
    return found


def _examine_batch(
    lake: Lake, counts: dict[str, int], model_id: str | None, unfiltered: set[str], forgotten: set[str], number: int
) -> Findings:
    found, filtered, again = Findings(), number < counts["images"], set()

    def rows(table: str, *columns: str) -> Iterator[Row]:
        for row in lake.read(lake.file(table, number), ["image_id", *columns, *POINTER.names]).to_pylist():
            if row["image_id"] in forgotten:
                found.unswept = True
            elif row["image_id"]:
                yield row

    with PackReader(lake) as packs:
        is_intact, folders = partial(_is_intact, packs, found), {None: False}
        for row in rows("downloads"):
            folder = row["pack"] and row["pack"].rpartition("/")[0]
            if folder not in folders:
                folders[folder] = lake.storage.exists(folder)
            if not folders[folder] and row["image_id"] not in unfiltered:
                found.deleted += 1
            elif not is_intact(row):
                found.originals.add(row["image_id"])
            if filtered and row["image_id"] in unfiltered and row["image_id"] not in again:
                found.faults[f"{lake.file('images', number)} lacks rows"] += 1
                again.add(row["image_id"])
        for row in rows("images", "faces", "detail") if filtered else ():
            if row["detail"] == NO_ORIGINAL:
                found.faults["an original was damaged or gone before it was filtered"] += 1
                again.add(row["image_id"])
            elif row["faces"] and not is_intact(row, *row["faces"]):
                again.add(row["image_id"])
    found.crops = {number: again} if again else {}
    if model_id and number < min(counts["annotations"], counts["duplicates"]):
        name, known = lake.file("annotations", number, model_id), examined_images(lake, number) - again - forgotten
        both = lake.read(name, ["image_id", "face_id", *POINTER.names]), kept_faces(lake, number)
        have, want = (sorted(key for key in face_keys(faces) if key[0] in known) for faces in both)
        if have != want:
            found.faults[f"{name} does not match its batch's faces"] = len({key[0] for key in {*have} ^ {*want}})
            found.stale.add(number)
    return found

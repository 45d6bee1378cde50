"""The dedup stage: hashes propose pairs, and the pixels decide.

An image is a duplicate only of an earlier image that is kept, and is compared with that very one.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from emotionet_jobs.cluster import tasks
from emotionet_jobs.cluster.tasks import Row
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Damaged, Lake
from emotionet_jobs.lake.packs import PackReader
from emotionet_schemas.tables import DUPLICATES, IMAGES, POINTER
from emotionet_udf.copies.candidates import Fingerprints, propose, relevant
from emotionet_udf.copies.thumbnail import Thumbnail
from emotionet_udf.copies.verification import Evidence, compare
from emotionet_udf.faces.face import Crop

_FILES_A_TASK = 100
_ROWS_A_SCAN = 100_000
_GROUPS_A_TASK = 2000
_LONGEST_GROUP = 500  # a group is worked through in order on one core, so a longer one takes several rounds

_PRINTS = pa.schema([IMAGES.field("image_id"), IMAGES.field("fingerprint")])
_STORED = pa.schema([IMAGES.field("image_id"), *POINTER, ("faces", pa.list_(pa.struct(POINTER)))])

_KEPT = """
    SELECT k.candidate, i.image_id, i.pack, i.pack_offset, i.pack_length, i.faces
    FROM (
        SELECT c.image_id AS candidate, coalesce(d.duplicate_of, c.image_id) AS image_id
        FROM candidates c LEFT JOIN duplicates d USING (image_id)
    ) k JOIN images i USING (image_id) WHERE i.pack IS NOT NULL
"""

Candidates = dict[str, list[str]]


def find_duplicates(spark: SparkSession, lake: Lake, number: int, damaged: set[str]) -> pa.Table:
    """Return the near-duplicates among the `images` of one batch. All earlier batches must be deduplicated.

    An image whose thumbnail or crops are damaged cannot be compared, and is added to `damaged`.
    """
    batch = lake.read(lake.file("images", number), [*_STORED.names, "fingerprint"])
    candidates = search(spark, lake, number, batch)
    involved = pa.array({*candidates, *(other for others in candidates.values() for other in others)}, pa.string())
    stored = {row["image_id"]: row for row in _stored(batch.filter(pc.is_in(batch["image_id"], involved)))}
    kept: dict[str, str] = {}
    if earlier := [image for image in involved.to_pylist() if image not in stored]:
        rows = duckdb_views.select(lake, _KEPT, ["images", "duplicates"], candidates=pa.table({"image_id": earlier}))
        kept = dict(zip(rows["candidate"].to_pylist(), rows["image_id"].to_pylist(), strict=True))
        stored |= {row["image_id"]: row for row in _stored(rows)}
    found, waiting = [DUPLICATES.empty_table()], candidates
    while waiting:
        groups = [group[:_LONGEST_GROUP] for group in _groups(waiting)]
        verify = partial(_verify, lake, groups, waiting, kept, stored)
        rows = tasks.over_range(spark, len(groups), verify, DUPLICATES, "Comparing copies", _GROUPS_A_TASK)
        damaged.update(rows.filter(rows["duplicate_of"].is_null())["image_id"].to_pylist())
        found.append(rows.filter(rows["duplicate_of"].is_valid()))
        kept |= zip(found[-1]["image_id"].to_pylist(), found[-1]["duplicate_of"].to_pylist(), strict=True)
        done = {image for group in groups for image in group}
        waiting = {image: others for image, others in waiting.items() if image not in done}
    return pa.concat_tables(found).sort_by("image_id")


def search(spark: SparkSession, lake: Lake, number: int, batch: pa.Table) -> Candidates:
    """Return, in the batch's order, each of its images that has candidates in it or in the files before `number`."""
    prints = batch.select(_PRINTS.names)
    asking = Fingerprints.of(prints["fingerprint"])
    earlier = _scan(spark, lake, number, asking) if number and len(asking.hashes) else _PRINTS.empty_table()
    images = pa.concat_tables([earlier, prints])
    ids = images["image_id"].to_pylist()
    proposals = propose(Fingerprints.of(images["fingerprint"]), first=earlier.num_rows)
    return {ids[image]: [ids[other] for other in others] for image, others in proposals.items()}


def _scan(spark: SparkSession, lake: Lake, files: int, batch: Fingerprints) -> pa.Table:
    """Return the images of the first files that matter to a batch, in order. Each task reads a run of files."""

    def scan(numbers: Iterator[int]) -> Iterator[pa.RecordBatch]:
        for rows in _runs(lake, numbers):
            yield from rows.take(relevant(Fingerprints.of(rows["fingerprint"]), batch)).to_batches()

    return tasks.over_range(spark, files, scan, _PRINTS, "Searching for copies", _FILES_A_TASK)


def _runs(lake: Lake, numbers: Iterator[int]) -> Iterator[pa.Table]:
    """Yield files' fingerprints, with small files joined."""
    run: list[pa.Table] = []
    for number in numbers:
        run.append(lake.read(lake.file("images", number), _PRINTS.names))
        if sum(map(len, run)) >= _ROWS_A_SCAN:
            yield pa.concat_tables(run)
            run = []
    if run:
        yield pa.concat_tables(run)


def _stored(images: pa.Table) -> list[Row]:
    rows: list[Row] = images.select(_STORED.names).cast(_STORED).to_pylist()
    return rows


def _groups(waiting: Candidates) -> list[list[str]]:
    """Split the waiting images into groups, each in order, such that no verdict depends on another group's."""
    parents = {image: image for image in waiting}

    def root(image: str) -> str:
        while parents[image] != image:
            parents[image] = parents[parents[image]]
            image = parents[image]
        return image

    for image, others in waiting.items():
        for other in filter(waiting.__contains__, others):
            parents[root(image)] = root(other)
    groups = defaultdict(list)
    for image in waiting:
        groups[root(image)].append(image)
    return list(groups.values())


def _verify(
    lake: Lake,
    groups: list[list[str]],
    candidates: Candidates,
    kept: dict[str, str],
    stored: dict[str, Row],
    numbers: Iterator[int],
) -> Iterator[pa.RecordBatch]:
    """Yield the duplicates, and each damaged image as a duplicate of nothing.

    A candidate that is itself a duplicate gives way to the image that is `kept` for it.
    """
    kept, rows = dict(kept), []
    with PackReader(lake) as packs:

        def read(image: str, pointer: Row) -> bytes:
            try:
                return packs.read(pointer)
            except Damaged:
                rows.append({"image_id": image})
                raise

        def evidence(image: str) -> Evidence:
            thumbnail, faces = Thumbnail.from_bytes(read(image, stored[image])), stored[image]["faces"]
            return Evidence(thumbnail, lambda face: Crop.from_bytes(read(image, faces[face])))

        for image in (image for number in numbers for image in groups[number]):
            for other in dict.fromkeys(kept.get(candidate, candidate) for candidate in candidates[image]):
                with suppress(Damaged):
                    if other in stored and (detail := compare(evidence(other), evidence(image))):
                        kept[image] = other
                        rows.append({"image_id": image, "duplicate_of": other, "detail": detail})
                        break
    yield pa.RecordBatch.from_pylist(rows, DUPLICATES)

"""Finds, for each image of a batch, the few earlier images that are worth a full comparison.

Tasks search the index a segment at a time. Further tasks merge their shortlists image by image, and glance at the
thumbnails. Nearly every false candidate ends there, so the driver gets little more than the true copies.
"""

import math
from collections import ChainMap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from emotionet_jobs.cluster import shuffle
from emotionet_jobs.cluster.tasks import Row
from emotionet_jobs.lake.commits import Damaged, Lake
from emotionet_jobs.lake.index import hash_tables, segments
from emotionet_jobs.lake.index.hash_tables import DESCRIBED, HashTables, InMemory
from emotionet_jobs.lake.index.segments import Segment
from emotionet_jobs.lake.packs import PackReader
from emotionet_schemas.tables import POINTER
from emotionet_udf.copies import candidates
from emotionet_udf.copies.candidates import SLOTS, Records
from emotionet_udf.copies.scenes import Scene, rough_map
from emotionet_udf.copies.thumbnail import Thumbnail

# `image` is a number in the batch, and so is `twin` if the candidate is of the batch too, or else -1.
PAIRS = pa.schema([("image", pa.int32()), ("twin", pa.int32()), *DESCRIBED])
DRIVER_SECONDS = 1.5  # less work than this is done sooner without a shuffle

_SECONDS_AN_IMAGE, _SECONDS_A_SEGMENT, _SECONDS_A_PROBE = 0.001, 0.02, 1e-4  # a probe is one image in one segment
_TASK_SECONDS, _GROUPS_A_TASK = 1.0, 8
_PAIRS_AT_ONCE, _REMOTE_THREADS = 256, 32
_COMMIT = 32  # the bits of a place in a segment. Above them, its first commit orders the places of a whole lake

Shortlist = tuple[Records, pa.Table]  # meetings, and a description of the image that each has met


def pairs(spark: SparkSession, lake: Lake, number: int, images: int, damaged: set[str]) -> pa.Table:
    """Return the `PAIRS` of a batch that has so many images with faces. Each image's are together, the likeliest first.

    A candidate that is a known duplicate has given way to the image that is kept for it.
    """
    earlier = segments.cover(lake, hash_tables.INDEX, number)
    sources = [*earlier, Segment(range(number, number + 1))]
    searching, glancing = len(sources) * (_SECONDS_A_SEGMENT + images * _SECONDS_A_PROBE), images * _SECONDS_AN_IMAGE
    if searching + glancing < DRIVER_SECONDS:
        found = [_glance(lake, number, [_search(lake, number, sources)])]
    else:
        cores = spark.sparkContext.defaultParallelism
        hands, count = (min(cores, math.ceil(seconds / _TASK_SECONDS)) for seconds in (searching, glancing))
        items = [sources[n::hands] for n in range(min(hands, len(sources)))]
        split, glance = partial(_split, lake, number, count * _GROUPS_A_TASK), partial(_glance, lake, number)
        found = shuffle.regroup(spark, items, split, count, glance, "Searching for copies")
    damaged.update(*(ids for _, ids in found))
    likely = pa.concat_tables([PAIRS.empty_table(), *(rows for rows, _ in found)]).sort_by("image")
    return _with_kept_images(lake, earlier, number, likely)


def _search(lake: Lake, number: int, sources: list[Segment]) -> Shortlist:
    batch = InMemory(lake, range(number, number + 1), undecided=number)

    def meet(tables: HashTables, first: int) -> Shortlist:
        before = None if tables is batch else tables.count(number - first)
        meetings = candidates.search(tables, batch.asking, batch.arrays["members"], before)
        described = tables.describe(meetings["other"] // SLOTS)
        meetings["other"] += first << _COMMIT
        return meetings, described

    found = _joined([])
    for source in sources:
        met = [meet(batch, number)] if source.numbers.start == number else hash_tables.ask(lake, source, number, meet)
        meetings, described = _joined([found, *met])
        found = meetings.take(picked := candidates.shortlisted(meetings)), described.take(picked)
    return found


def _split(lake: Lake, number: int, groups: int, sources: list[Segment]) -> Iterator[tuple[int, Shortlist]]:
    meetings, described = _search(lake, number, sources)
    group = meetings["image"] % groups
    order = np.argsort(group)
    for rows in np.split(order, np.flatnonzero(np.diff(group[order])) + 1) if len(order) else ():
        yield int(group[rows[0]]), (meetings.take(rows), described.take(rows))


def _joined(shortlists: list[Shortlist]) -> Shortlist:
    meetings, described = zip((np.empty(0, candidates.MEETING), DESCRIBED.empty_table()), *shortlists, strict=True)
    return np.concatenate(meetings), pa.concat_tables(described)


def _glance(lake: Lake, number: int, shortlists: list[Shortlist]) -> tuple[pa.Table, set[str]]:
    """Return the pairs whose thumbnails look alike, and the images whose thumbnails are damaged."""
    meetings, described = _joined(shortlists)
    meetings, described = meetings.take(picked := candidates.proposed(meetings)), described.take(picked)
    batch = hash_tables.with_faces(lake, number, ["image_id", *POINTER.names]).take(meetings["image"])
    theirs = pa.Table.from_struct_array(pc.list_element(described["pointers"], 0).combine_chunks())
    theirs, alike, damaged = theirs.append_column("image_id", described["image_id"]), [], set()
    repeating = None  # most images that resemble one candidate are its copies, so their others need no glance
    for start in range(0, len(meetings), _PAIRS_AT_ONCE):
        sides = [table.slice(start, _PAIRS_AT_ONCE).to_pylist() for table in (theirs, batch)]
        stored = _read_all(lake, {row["image_id"]: row for side in sides for row in side})
        scene = lru_cache(maxsize=4)(lambda image, stored=stored: Scene(Thumbnail.from_bytes(stored[image])))
        for other, image in ((one["image_id"], two["image_id"]) for one, two in zip(*sides, strict=True)):
            damaged.update(missing := [name for name in (other, image) if name not in stored])
            if not missing and image != repeating and rough_map(scene(other), scene(image)) is not None:
                repeating = image
            alike.append(image == repeating)
    twins = np.where(meetings["other"] >> _COMMIT == number, meetings["other"] % (1 << _COMMIT) // SLOTS, -1)
    rows = pa.table([meetings["image"].copy(), twins.astype(np.int32), *described.columns], PAIRS)
    return rows.filter(pa.array(alike, pa.bool_())), damaged


def _read_all(lake: Lake, pointers: dict[str, Row]) -> dict[str, bytes]:
    """Return the bytes of those that are intact."""

    def read(images: list[str]) -> dict[str, bytes]:
        found = {}
        with PackReader(lake) as packs:
            for image in images:
                with suppress(Damaged):
                    found[image] = packs.read(pointers[image])
        return found

    images, threads = list(pointers), 1 if lake.storage.is_local else _REMOTE_THREADS
    with ThreadPoolExecutor(threads) as pool:
        return dict(ChainMap(*pool.map(read, [images[n::threads] for n in range(threads)])))


def _with_kept_images(lake: Lake, earlier: list[Segment], number: int, pairs: pa.Table) -> pa.Table:
    wanted, known = pc.coalesce(pairs["duplicate_of"], pairs["image_id"]), pairs.select(DESCRIBED.names)
    if len(missing := wanted.filter(pc.invert(pc.is_in(wanted, known["image_id"]))).unique()):
        find = partial(_find, lake, number, missing)
        found = lake.spread(find, earlier, len(earlier) * (_SECONDS_A_SEGMENT + len(missing) * 1e-5))
        known = pa.concat_tables([known, *(rows for some in found for rows in some)])
    kept = known.take(pc.index_in(wanted, known["image_id"]))
    return pa.table([pairs["image"], pairs["twin"], *kept.columns], PAIRS).filter(kept["image_id"].is_valid())


def _find(lake: Lake, stop: int, ids: pa.Array, segment: Segment) -> list[pa.Table]:
    return hash_tables.ask(lake, segment, stop, lambda tables, _: tables.find(ids))

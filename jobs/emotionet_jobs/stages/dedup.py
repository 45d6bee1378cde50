"""The dedup stage: hashes propose pairs, and the pixels decide.

An image is a duplicate only of an earlier image that is kept, and is compared with that very one.
"""

import itertools
import math
from contextlib import suppress
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from emotionet_jobs.cluster import tasks
from emotionet_jobs.cluster.tasks import Row
from emotionet_jobs.lake.commits import Damaged, Lake
from emotionet_jobs.lake.index import hash_tables
from emotionet_jobs.lake.packs import PackReader
from emotionet_jobs.stages import copy_search
from emotionet_schemas.tables import DUPLICATES, POINTER
from emotionet_udf.copies.candidates import Numbers, ranks
from emotionet_udf.copies.thumbnail import Thumbnail
from emotionet_udf.copies.verification import Evidence, compare
from emotionet_udf.faces.face import Crop

_SECONDS_AN_IMAGE, _TASK_SECONDS = 0.004, 1.0
_LONGEST_GROUP = 500  # a group is worked through in order on one core, so a longer one takes several rounds
# `pair` is the number of the pair whose candidate is kept for the image.
_VERDICTS = pa.schema([*DUPLICATES, ("image", pa.int32()), ("pair", pa.int64())])


def find_duplicates(spark: SparkSession, lake: Lake, number: int, damaged: set[str]) -> pa.Table:
    """Return the near-duplicates among the `images` of one batch. All earlier batches must be deduplicated.

    An image whose thumbnail or crops are damaged cannot be compared, and is added to `damaged`.
    """
    batch = hash_tables.with_faces(lake, number, ["image_id", "faces", *POINTER.names])
    if not batch.num_rows:
        return DUPLICATES.empty_table()
    pairs = copy_search.pairs(spark, lake, number, batch.num_rows, damaged)
    images, twins = pairs["image"].to_numpy(), pairs["twin"].to_numpy()
    kept = np.full(batch.num_rows + 1, -1)  # for each duplicate, its verdict's `pair`. The last is for no twin
    found, waiting = [_VERDICTS.empty_table()], np.arange(pairs.num_rows)

    def inputs(hand: Numbers) -> tuple[pa.Table, pa.Table]:
        instead = np.where(kept[twins[hand]] < 0, hand, kept[twins[hand]])
        rows = pairs.take(instead).set_column(0, "image", pa.array(images[hand]))
        return batch.take(np.unique(images[hand])), rows.append_column("pair", pa.array(instead))

    while len(waiting):
        hands = [waiting[hand] for hand in _hands(images[waiting], twins[waiting], spark)]
        verify, items = partial(_verify, lake), [inputs(hand) for hand in hands]
        results = [verify(items[0])] if len(items) == 1 else tasks.each(spark, verify, items, "Comparing copies")
        damaged.update(*(ids for _, ids in results))
        found.append(verdicts := pa.concat_tables(rows for rows, _ in results))
        kept[verdicts["image"].to_numpy()] = verdicts["pair"].to_numpy()
        waiting = np.setdiff1d(waiting, np.concatenate(hands), assume_unique=True)
    return pa.concat_tables(found).select(DUPLICATES.names).sort_by("image_id")


def _hands(images: Numbers, twins: Numbers, spark: SparkSession) -> list[Numbers]:
    """Deal out the pairs that can be decided now, such that no verdict depends on another task's."""
    waiting, ours = np.unique(images, return_inverse=True)
    linked = np.isin(twins, waiting)
    links = np.ones(linked.sum()), (ours[linked], np.searchsorted(waiting, twins[linked]))
    groups = connected_components(coo_array(links, (len(waiting),) * 2), directed=False)[1]
    order = np.argsort(groups, kind="stable")
    order = order[ranks(groups[order]) < _LONGEST_GROUP]
    count = min(spark.sparkContext.defaultParallelism, math.ceil(len(order) * _SECONDS_AN_IMAGE / _TASK_SECONDS))
    task = np.full(len(waiting), count)
    task[order] = np.searchsorted(groups[order], groups[order]) * count // len(order)
    hands = np.split(np.argsort(task[ours], kind="stable"), np.bincount(task[ours], minlength=count).cumsum()[:count])
    return [hand for hand in hands[:count] if len(hand)]


def _verify(lake: Lake, inputs: tuple[pa.Table, pa.Table]) -> tuple[pa.Table, set[str]]:
    """Take some images and their pairs, both in order. Return the duplicates, and the images that are damaged.

    A candidate that proves to be a duplicate gives way to the image that is kept for it.
    """
    images, pairs = (table.to_pylist() for table in inputs)
    pointers = {pair["image_id"]: pair["pointers"] for pair in pairs}
    pointers |= {image["image_id"]: [image, *image["faces"]] for image in images}
    kept: dict[str, Row] = {}
    verdicts, damaged = [], set()
    with PackReader(lake) as packs:

        def read(image: str, pointer: int) -> bytes:
            try:
                return packs.read(pointers[image][pointer])
            except Damaged:
                damaged.add(image)
                raise

        @lru_cache(maxsize=16)
        def evidence(image: str) -> Evidence:
            return Evidence(Thumbnail.from_bytes(read(image, 0)), lambda face: Crop.from_bytes(read(image, 1 + face)))

        for image, (number, own) in zip(images, itertools.groupby(pairs, lambda pair: pair["image"]), strict=True):
            others = (kept.get(pair["image_id"], pair) for pair in own)
            for other, pair in {pair["image_id"]: pair for pair in others}.items():
                with suppress(Damaged):
                    if detail := compare(evidence(other), evidence(image["image_id"])):
                        kept[image["image_id"]] = pair
                        found = {"image_id": image["image_id"], "duplicate_of": other, "detail": detail}
                        verdicts.append(found | {"image": number, "pair": pair["pair"]})
                        break
    return pa.Table.from_pylist(verdicts, _VERDICTS), damaged

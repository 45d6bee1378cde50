"""How candidate search scales, and what a large lake adds to a batch: python scripts/benchmarks/dedup_search.py

With a folder that holds `crawl` as an argument, it times the whole dedup stage on real photos instead.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession
from threadpoolctl import threadpool_limits

from dedup import new_lake
from emotionet_jobs.cluster import session
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.stages import dedup
from emotionet_jobs.stages.job import Job
from emotionet_schemas.tables import DOWNLOADS, DUPLICATES, IMAGES
from emotionet_udf.copies import hashes
from emotionet_udf.copies.candidates import Fingerprints, propose
from support import batches

SMALL, LARGE = 100_000, 1_000_000
HASHES_AN_IMAGE = 2
# Unequal variances make unrelated images share a key about as often as real pictures, and real faces, do.
DECAY = {True: 0.89, False: 0.95}
COPIES, CROWD = 0.1, 0.005  # shares of the images: scattered copies; and one meme, and one video, each


def fingerprints(count: int) -> tuple[pa.ChunkedArray, dict[int, int]]:
    """Return generated fingerprints, each of a picture and a face, and the original of each scattered copy."""
    chance, columns = np.random.default_rng(0), []
    places = chance.permutation(count)
    sizes = np.cumsum([int(share * count) for share in (COPIES, COPIES, CROWD, CROWD)])
    one, other, meme, video, _ = np.split(places, sizes)
    originals, copies = np.minimum(one, other), np.maximum(one, other)
    for whole, decay in DECAY.items():
        spread = (decay ** np.arange(hashes.DIMENSIONS)).astype(np.float32)
        vectors = chance.standard_normal((2, count, hashes.DIMENSIONS), np.float32) * spread
        vectors[:, copies] = vectors[:, originals] + 0.15 * vectors[:, copies]
        vectors[:, meme] = vectors[:, meme[:1]] + 0.1 * vectors[:, meme]
        vectors[:, video] = vectors[:, video[:1]] + 0.4 * vectors[:, video]
        pieces = np.array_split(vectors, count // 200, axis=1)
        columns.append(np.concatenate([hashes.of(piece, np.full(piece.shape[1], whole)) for piece in pieces]))
    data = pa.py_buffer(np.stack(columns, axis=1).tobytes())
    column = pa.FixedSizeBinaryArray.from_buffers(pa.binary(data.size // count), count, [None, data])
    return pa.chunked_array([column.cast(pa.binary())]), dict(zip(copies.tolist(), originals.tolist(), strict=True))


def fill(lake: Lake, column: pa.ChunkedArray, batch: int) -> list[pa.Table]:
    """Publish rows with these fingerprints, and no pixels."""
    tables, chance = [], np.random.default_rng(1)
    for number, start in enumerate(range(0, len(column), batch)):
        ids = chance.bytes(16 * batch).hex(" ", 16).split()
        faces = [[{"face_id": f"{i}-0", "pack": "none", "pack_offset": n, "pack_length": 1}] for n, i in enumerate(ids)]
        given = {"image_id": ids, "faces": faces, "fingerprint": column[start : start + batch]}
        tables.append(pa.table({field.name: given.get(field.name, pa.nulls(batch)) for field in IMAGES}, IMAGES))
        lake.publish("images", number, tables[-1])
    return tables


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    times = []
    for _ in range(3):
        start = clock()
        work()
        times.append(clock() - start)
    return statistics.median(times)


def search_all(spark: SparkSession, lake: Lake, tables: list[pa.Table]) -> None:
    for number, table in enumerate(tables):
        dedup.search(spark, lake, number, table)


def scaling(spark: SparkSession, count: int) -> tuple[float, float]:
    """Return the seconds to search all at once, and as a lake that grows in ten batches."""
    column, originals = fingerprints(count // HASHES_AN_IMAGE)
    proposals = propose(Fingerprints.of(column))
    found = np.mean([original in proposals.get(copy, ()) for copy, original in originals.items()])
    at_once = seconds(lambda: propose(Fingerprints.of(column)), time.process_time)
    with new_lake() as lake:
        in_batches = seconds(partial(search_all, spark, lake, fill(lake, column, len(column) // 10)))
    pairs = sum(map(len, proposals.values()))
    print(f"| {count:,} | {at_once:.2f} s | {in_batches:.2f} s | {pairs:,} | {found:.1%} |", flush=True)
    return at_once, in_batches


def increment(spark: SparkSession, data: Path, rows: int) -> None:
    """Time the stage on 1,000 photos, after `rows` generated images and a batch with 100 photos that they repeat."""
    files = sorted((data / "faces" / "images").iterdir())[:1000]
    with new_lake() as lake:
        for number in range(len(fill(lake, fingerprints(rows)[0], 5000)) if rows else 0):
            for table, schema in (("downloads", DOWNLOADS), ("duplicates", DUPLICATES)):
                lake.publish(table, number, schema.empty_table())
        batches.add_batch(spark, lake, {f"earlier{path.stem}": path.read_bytes() for path in files[:100]})
        number = batches.add_batch(spark, lake, {path.stem: path.read_bytes() for path in files})
        took = seconds(Job(lake).dedup_next)
        print(f"1,000 photos after {rows:,} rows: {took:.2f} s, {len(batches.duplicates(lake))} duplicates")


def main() -> None:
    spark = session.start()
    threadpool_limits(1)
    if len(sys.argv) > 1:
        for rows in (0, LARGE):
            increment(spark, Path(sys.argv[1]), rows)
        return
    print(
        "| hashes | at once (CPU, one core) | in ten batches | pairs proposed | copies proposed |\n" + "|---" * 5 + "|"
    )
    small, large = scaling(spark, SMALL), scaling(spark, LARGE)
    print(f"| ratio | {large[0] / small[0]:.1f} | {large[1] / small[1]:.1f} | | |")


if __name__ == "__main__":
    main()

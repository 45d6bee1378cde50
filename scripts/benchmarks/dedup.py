"""Recall by kind of copy, and false merges, beside plain imagehash: python scripts/benchmarks/dedup.py DATA

Photos and copies go through the real filter and dedup stages. A copy that is merged with another photo is
named on standard error: the crawl has twins of its own, so look before calling it false.
"""

import argparse
import itertools
import random
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import imagehash
from PIL import Image
from pyspark.sql import SparkSession

from emotionet_jobs.cluster import session
from emotionet_jobs.lake import runs
from emotionet_jobs.lake.commits import Lake
from emotionet_udf.imaging.decoding import decode
from support import batches, copies, near_misses

PHASH_DISTANCE = 10
LONGEST_SIDE = 1600  # of the picture that copies are made from

Images = dict[str, bytes]


@contextmanager
def new_lake() -> Iterator[Lake]:
    with tempfile.TemporaryDirectory() as folder, runs.writing(Lake.open(folder, create=True)) as lake:
        yield lake


def opened(data: bytes) -> Image.Image:
    image = Image.fromarray(decode(data, LONGEST_SIDE).rgb)
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return image


def phash(data: bytes) -> imagehash.ImageHash:
    return imagehash.phash(Image.fromarray(decode(data, 256).rgb))


def percent(hits: list[bool]) -> str:
    return f"{100 * sum(hits) / len(hits):.1f}%"


def folded(spark: SparkSession, *parts: Images) -> tuple[dict[str, str], list[str]]:
    """Add batches to a new lake. Return its duplicates, and the images that have faces."""
    with new_lake() as lake:
        numbers = [batches.add_batch(spark, lake, part) for part in parts]
        return batches.duplicates(lake), [name for number in numbers for name in batches.with_faces(lake, number)]


def distinct_photos(spark: SparkSession, data: Path) -> Images:
    files = sorted(path for folder in ("crawl", "studio") for path in (data / folder).rglob("*") if path.is_file())
    names = {str(number): str(path.relative_to(data)) for number, path in enumerate(files)}
    duplicates, found = folded(spark, {number: (data / name).read_bytes() for number, name in names.items()})
    photos = {names[number]: (data / names[number]).read_bytes() for number in found if number not in duplicates}
    studio = [phash(photo) for name, photo in photos.items() if name.startswith("studio")]
    confused = sum(a - b <= PHASH_DISTANCE for a, b in itertools.combinations(studio, 2))
    print(f"{len(found)} photos have faces, and {len(photos)} are kept.")
    print(f"Studio photos merged: {sum(names[n].startswith('studio') for n in duplicates)}; pHash pairs: {confused}")
    return photos


def recall(spark: SparkSession, photos: Images, kinds: list[str], copies_first: bool) -> None:
    names = list(photos)
    originals = {f"o{number}": photos[name] for number, name in enumerate(names)}
    hashes = [phash(data) for data in originals.values()]
    print(
        "| copy | with a face | found | in the held-out half | merged with another | pHash found |\n" + "|---" * 6 + "|"
    )
    for kind in (kind for kind in copies.KINDS if kind.__name__ in kinds):
        made = {
            f"c{n}": kind(opened(photos[name]), random.Random(name + kind.__name__)) for n, name in enumerate(names)
        }
        duplicates, found = folded(spark, *((made, originals) if copies_first else (originals, made)))
        wrong = [(names[int(a[1:])], names[int(b[1:])]) for a, b in duplicates.items() if a[1:] != b[1:]]
        numbers = [int(name[1:]) for name in found if name in made]
        hits = {n: duplicates.get(f"c{n}") == f"o{n}" or duplicates.get(f"o{n}") == f"c{n}" for n in numbers}
        plain = [hashes[n] - phash(made[f"c{n}"]) <= PHASH_DISTANCE for n in numbers]
        held_out = [hit for n, hit in hits.items() if zlib.crc32(names[n].encode()) % 2]  # choose no threshold on these
        cells = kind.__name__, len(hits), percent([*hits.values()]), percent(held_out), len(wrong), percent(plain)
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
        for pair in wrong:
            print("merged:", *pair, file=sys.stderr)


def edits(data: Path) -> Iterator[tuple[str, Image.Image, Image.Image]]:
    """Yield pairs of pictures that differ in one face only."""
    neutral = [opened(path.read_bytes()) for path in sorted((data / "studio").glob("*neutral*"))]
    smiling = [opened(path.read_bytes()) for path in sorted((data / "studio").glob("*smiling*"))]
    for n, (photo, smile) in enumerate(zip(neutral, smiling, strict=True)):
        points, other = near_misses.landmarks(photo), neutral[n - 1]
        for change in near_misses.EXPRESSIONS:
            yield change.__name__.replace("_", " "), photo, change(photo, points)
        mouth = near_misses.grafted(photo, points, smile, near_misses.landmarks(smile), near_misses.MOUTH)
        stranger = near_misses.grafted(photo, points, other, near_misses.landmarks(other), near_misses.WHOLE_FACE)
        yield "the mouth of the smiling photo", photo, mouth
        yield "another person's face", photo, stranger
        company = [neutral[n - step] for step in range(1, 6)]
        group = near_misses.side_by_side([*company, photo], 3)
        yield "one mouth in a group of six", group, near_misses.side_by_side([*company, mouth], 3)
        yield "one face in a group of six", group, near_misses.side_by_side([*company, stranger], 3)


def false_merges(spark: SparkSession, data: Path) -> None:
    pairs: dict[str, list[tuple[bytes, bytes]]] = {}
    for change, before, after in edits(data):
        pairs.setdefault(change, []).append((copies.jpeg(before), copies.jpeg(after)))
    print("\n| what differs | pairs | merged | pHash merges |\n" + "|---" * 4 + "|")
    for change, made in pairs.items():
        duplicates, _ = folded(spark, {f"{n}.{side}": pair[side] for side in (0, 1) for n, pair in enumerate(made)})
        plain = sum(phash(before) - phash(after) <= PHASH_DISTANCE for before, after in made)
        print(f"| {change} | {len(made)} | {len(duplicates)} | {plain} |", flush=True)


def main() -> None:
    kinds = [kind.__name__ for kind in copies.KINDS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*kinds, "edits"], default=[*kinds, "edits"])
    parser.add_argument("--copies-first", action="store_true", help="the copy is in the lake before its original")
    options, spark = parser.parse_args(), session.start()
    if options.only != ["edits"]:
        recall(spark, distinct_photos(spark, options.data), options.only, options.copies_first)
    if "edits" in options.only:
        false_merges(spark, options.data)


if __name__ == "__main__":
    main()

"""Time `status`, `report`, `query` and the README's `sql` on a large lake, with `sql` as a ratio to plain Spark.

.venv/bin/python scripts/benchmarks/reading.py LAKE [--reviews 10000] [--forget example.net]

The lake, from scripts/generate/make_lake.py, is left as it is: the work is done on hard links beside it.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from emotionet_jobs.lake import duckdb_views, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.reviews import ledger
from emotionet_jobs.stages import pipeline
from support.launch import EMOTIONET

AGGREGATE = "SELECT emotion, count(*) AS faces FROM expressions GROUP BY emotion"
PLAIN = """
import sys
from emotionet_jobs.cluster import session
spark = session.start(heavy_sql=True)
spark.read.parquet(sys.argv[1]).createOrReplaceTempView("expressions")
print(spark.sql(sys.argv[2]).collect())
"""
COMMANDS = ["status", "report", "query --emotion happy", "query --au 12:C+", "query --concept anxiety"]


def timed(label: str, command: list[object], folder: Path) -> float:
    """CPU and memory are those of Python, so without a JVM's."""
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{label} failed")
    wall, megabytes = time.perf_counter() - start, usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    print(f"  {label:<28}{wall:7.1f} s{usage.ru_utime + usage.ru_stime:7.1f} s of CPU{megabytes:7,} MB", flush=True)
    return wall


def measure(title: str, lake: Path) -> None:
    print(title, flush=True)
    for command in COMMANDS:
        timed(command, [EMOTIONET, *command.split(), "--lake", lake], lake.parent)
    plain = timed("plain Spark", [sys.executable, "-c", PLAIN, lake / "annotations", AGGREGATE], lake.parent)
    ours = timed("sql", [EMOTIONET, "sql", AGGREGATE, "--lake", lake], lake.parent)
    print(f"  sql takes {ours / plain:.2f}x", flush=True)


def prepare(location: Path, reviews: int) -> None:
    """Review random faces, of which a tenth are rejected, and leave the lake's index as a run does."""
    lake = Lake.open(location)
    if reviews:
        columns = "image_id, face_id, x, y, width, height, aus, hidden, emotion, model_id"
        query = f"SELECT {columns} FROM annotations USING SAMPLE reservoir({reviews} ROWS) REPEATABLE (0)"
        faces = duckdb_views.select(lake, query, ["annotations"]).to_pylist()
        with ledger.opened(lake) as book:
            book.add([row | {"coder": "a", "verdict": "accept" if n % 10 else "reject"} for n, row in enumerate(faces)])
    with runs.writing(lake) as writer:
        pipeline.Pipeline(writer, None).index()


def main(lake: Path, reviews: int, forget: str | None) -> None:
    with tempfile.TemporaryDirectory(dir=lake.resolve().parent) as scratch:
        copy = shutil.copytree(lake, Path(scratch, "lake"), copy_function=os.link)
        for count in dict.fromkeys([0, reviews]):
            with ProcessPoolExecutor(1) as other:  # a child's peak memory starts at its parent's
                other.submit(prepare, copy, count).result()
            measure(f"With {count:,} reviews", copy)
        if forget:
            timed("forget", [EMOTIONET, "forget", "--domain", forget, "--lake", copy], copy.parent)
            measure(f"After forgetting {forget}", copy)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lake", type=Path)
    parser.add_argument("--reviews", type=int, default=10_000)
    parser.add_argument("--forget", metavar="DOMAIN", help="example.net has a tenth of a made-up lake's URLs")
    main(**vars(parser.parse_args()))

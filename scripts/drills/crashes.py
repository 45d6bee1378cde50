"""Kills and races real runs, and checks that each lake ends with the rows of an undisturbed one.

`--kills` and `--races` are of processes that run their tasks themselves, half on a disk and half on moto's mock of S3.
Each lake starts in format 1 and takes in a folder and a crawl. Kills are aimed at its migration, its commits, the
merging of its index, and the crawl's journal. `--spark-kills` hit the driver, the JVM, a worker or all of a real job.

usage: python scripts/drills/crashes.py PHOTOS [--kills 92] [--races 18] [--spark-kills 8] [--spark-races 2] [--seed 0]
"""

import argparse
import tempfile
from pathlib import Path

from support.crashes import drill
from support.mock_s3 import mock_s3
from support.ordeal import OnDisk, OnS3, ordeal

_BATCHES = 4  # of a real job

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of about twenty, with some copies among them")
    for name, default in {"kills": 92, "races": 18, "spark-kills": 8, "spark-races": 2, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        with mock_s3(), ordeal(given.photos, Path(folder), given.seed) as runs:
            for name, kind, rounding in (("disk", OnDisk, 1), ("S3", OnS3, 0)):
                runs.done.clear()
                runs.kill(kind, (given.kills + rounding) // 2)
                runs.race(kind, (given.races + rounding) // 2)
                print(f"{name}: nothing lost or doubled after {dict(runs.done)}", flush=True)
        if given.spark_kills or given.spark_races:
            batch = max(1, sum(map(Path.is_file, given.photos.rglob("*"))) // _BATCHES)
            hit = drill(given.photos, Path(folder), given.spark_kills, given.spark_races, batch, given.seed)
            print(f"Spark: nothing lost or doubled after {given.spark_races} races and {dict(sorted(hit.items()))}")

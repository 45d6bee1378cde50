"""Times the whole job, from files to committed Parquet, as medians of interleaved rounds.

The baseline is any command that takes the folder as its last argument and prints "N images/s".

usage: python scripts/benchmarks/speed.py PHOTOS [--baseline COMMAND] [--also one-core reannotate bare spark-submit]
"""

import argparse
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from emotionet_jobs.cli.demo import PHOTOS
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from support.launch import EMOTIONET, ENVIRONMENT, ROOT, SPARK_SUBMIT

FACES = "SELECT (SELECT sum(len(faces)) FROM images), (SELECT count(*) FROM current_annotations)"
BARE_SPARK = """
import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql.functions import pandas_udf

spark = SparkSession.builder.master("local[*]").getOrCreate()

@pandas_udf("long")
def nothing(ids: pd.Series) -> pd.Series:
    return ids

spark.range(1).select(nothing("id")).collect()
"""


def seconds(*command: object) -> float:
    time.sleep(1.5)  # the last JVM is still shutting down
    start = time.perf_counter()
    subprocess.run([str(word) for word in command], check=True, capture_output=True, env=ENVIRONMENT)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--baseline")
    parser.add_argument("--also", nargs="*", default=[], choices=["one-core", "reannotate", "bare", "spark-submit"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    count = sum(path.is_file() for path in options.photos.rglob("*"))
    ways = {"command": [EMOTIONET, "run"]}
    if "one-core" in options.also:
        ways["one core"] = ["taskset", "-c", "0", EMOTIONET, "run"]
    if "spark-submit" in options.also:
        ways["spark-submit"] = [SPARK_SUBMIT, "--properties-file", ROOT / "conf/local.conf", ROOT / "jobs/run.py"]

    times = defaultdict(list)
    for _ in range(options.rounds):
        for way, command in ways.items():
            scratch = Path(tempfile.mkdtemp())
            for size, source in (("one image", PHOTOS / "collins.jpg"), ("all", options.photos)):
                times[way, size].append(seconds(*command, source, "--lake", scratch / size))
                if way == "command" and "reannotate" in options.also:
                    # Without emotions the model has another id, and does the same work on every crop.
                    again = seconds(EMOTIONET, "annotate", "--no-emotions", "--lake", scratch / size)
                    times["re-annotation", size].append(again)
            found, coded = (column[0] for column in duckdb_views.select(Lake.open(scratch / "all"), FACES).columns)
            shutil.rmtree(scratch)
        if "bare" in options.also:
            times["bare"].append(seconds(sys.executable, "-c", BARE_SPARK))
        if options.baseline:
            time.sleep(1.5)
            said = subprocess.run([*shlex.split(options.baseline), options.photos], capture_output=True, text=True)
            times["baseline"].append(float(re.findall(r"([\d.]+) images/s", said.stdout)[0]))

    median = {key: statistics.median(values) for key, values in times.items()}
    print(f"{count:,} images, {found} faces found, {coded} annotated")
    rates = {}
    for way in dict.fromkeys(key[0] for key in times if isinstance(key, tuple)):
        whole, one = median[way, "all"], median[way, "one image"]
        rates[way] = count / (whole - one)
        print(f"{way}: {whole:.2f} s, one image {one:.2f} s, {rates[way]:.0f} images/s", end="")
        print(f", {rates[way] / rates['command']:.2f}x the command's" if way != "command" else "")
    if baseline := median.get("baseline"):
        print(f"baseline: {baseline:.1f} images/s; the command is {rates['command'] / baseline:.2f}x")
    if bare := median.get("bare"):
        print(f"bare Spark: {bare:.2f} s; one image takes {median['command', 'one image'] / bare:.2f}x")


if __name__ == "__main__":
    main()

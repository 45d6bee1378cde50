"""Times the matching of made-up captions to concepts, and reports each process's peak memory. Nothing is downloaded."""

import argparse
import multiprocessing
import os
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from emotionet_crawler.vocabulary import concepts
from emotionet_jobs.cluster import session
from emotionet_jobs.lake import duckdb_views, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.stages.crawl import url_lists

WORDS = "a man woman child dog house red old photo of the in with at street portrait stock image vector view".split()  # noqa: SIM905
FEELINGS = ["joy", "Angry", "sadness", "fear", "surprised"]
CHUNK = 250_000


def write_list(path: Path, rows: int, share: float) -> None:
    """Write captions of ten words, of which `share` name a feeling."""
    random, schema = np.random.default_rng(0), pa.schema([("url", pa.string()), ("text", pa.string())])
    tabs = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    is_parquet = path.suffix == ".parquet"
    with (
        pq.ParquetWriter(path, schema) if is_parquet else pyarrow.csv.CSVWriter(path, schema, write_options=tabs) as out
    ):
        for start in range(0, rows, CHUNK):
            numbers = np.arange(start, min(rows, start + CHUNK))
            picks = random.integers(len(WORDS), size=(10, len(numbers)))
            picks[4] = np.where(numbers % round(1 / share), picks[4], len(WORDS) + picks[4] % len(FEELINGS))
            captions = pc.binary_join_element_wise(*(pa.array(WORDS + FEELINGS).take(pick) for pick in picks), " ")
            urls = pc.binary_join_element_wise(
                "http://127.0.0.1/photos/", pa.array(numbers).cast(pa.string()), ".jpg", ""
            )
            out.write_table(pa.table([urls, captions], schema=schema))


def peak_megabytes(pid: int) -> list[int]:
    """Return the peak of a process, then of each below it."""
    peak = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    return [int(peak[0]) >> 10, *(size for child in children for size in peak_megabytes(int(child)))] if peak else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--share", type=float, default=0.05, help="of the captions that match")
    parser.add_argument("--format", choices=["parquet", "tsv"], default="parquet")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, runs.writing(Lake.open(f"{folder}/lake", create=True)) as lake:
        path = Path(folder, f"list.{options.format}")
        writer = multiprocessing.Process(target=write_list, args=[path, options.rows, options.share])  # not our memory
        writer.start()
        writer.join()
        spark, started = session.start(), time.monotonic()
        keywords = concepts.keywords([concepts.ROOT], sexual=False, for_captions=True)
        url_lists.read_lists(
            spark, lake, [path], url_lists.Selection(keywords, only_matches=True, crawl_id="benchmark")
        )
        seconds, (driver, jvm, *workers) = time.monotonic() - started, peak_megabytes(os.getpid())
        matched = duckdb_views.select(lake, "SELECT count(DISTINCT url) FROM sightings", ["sightings"])[0][0].as_py()
        print(f"{options.rows:,} captions, {matched:,} matched, in {seconds:.1f} s")
        print(f"peak MB: driver {driver}, JVM {jvm}, largest Python worker {max(workers, default=0)}")


if __name__ == "__main__":
    main()

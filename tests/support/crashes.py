"""Kills and races real runs, and checks that a rerun ends with the rows of an undisturbed one."""

import contextlib
import os
import random
import signal
import subprocess
import time
from collections import Counter
from functools import partial
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
from pyspark.sql import SparkSession

from emotionet_jobs.cluster import session
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import PackReader
from support.launch import EMOTIONET, ENVIRONMENT

STAGES = {"downloads": "crawl", "images": "filter", "duplicates": "dedup", "annotations": "annotate"}
KEYS = {
    "sightings": ["url", "version", "source", "keyword", "concept"],
    "downloads": ["url", "attempt"],
    "images": ["image_id"],
    "duplicates": ["image_id"],
    "annotations": ["model_id", "face_id"],
    "models": ["sequence"],
}
VICTIMS = ("everything", "driver", "jvm", "worker")


def start(photos: Path, lake: Path, batch_size: int) -> subprocess.Popen:
    command = [EMOTIONET, "run", photos, "--lake", lake, "--batch-size", str(batch_size), "--master", "local[2]"]
    # A shell's background job inherits an ignored SIGINT, which a run at a terminal does not.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(
        command, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=heed
    )


def finish(run: subprocess.Popen) -> None:
    said = run.communicate(timeout=900)[1]
    assert run.returncode == 0, said


def commits(lake: Path) -> dict[str, int]:
    return {table: len(list((lake / table).glob("*.parquet"))) for table in STAGES}


def kill(run: subprocess.Popen, victim: str) -> None:
    listing = subprocess.run(["ps", "-s", str(run.pid), "-o", "pid=,comm="], capture_output=True, text=True).stdout
    others = sorted((int(pid), name) for pid, name, *_ in map(str.split, listing.splitlines()) if int(pid) != run.pid)
    pids = {
        "everything": [run.pid] + [pid for pid, _ in others],
        "driver": [run.pid],
        "jvm": [pid for pid, name in others if name == "java"],
        "worker": [pid for pid, name in others if name.startswith("python")][-1:],
    }
    for pid in pids[victim]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def kill_after(run: subprocess.Popen, lake: Path, count: int, victim: str, delay: float) -> str | None:
    """Kill once the lake has this many commits. Return the stage that was at work, or None if the run had ended."""
    while sum(commits(lake).values()) < count and run.poll() is None:
        time.sleep(0.01)
    time.sleep(delay)
    if run.poll() is not None:
        return None
    made = commits(lake)
    kill(run, victim)
    said = run.communicate(timeout=900)[1]
    assert "Traceback" not in said, said
    return STAGES[min(made, key=made.get)]


def assert_whole(lake: Path) -> None:
    """Plain readers can read every table, and no row is doubled."""
    for table, key in KEYS.items():
        if any((lake / table).iterdir()):
            assert not pd.read_parquet(lake / table).duplicated(key).any(), table


def contents(lake: Path, spark: SparkSession | None = None) -> dict[tuple[str, str], pd.DataFrame]:
    """Return each table as Spark, DuckDB and pandas read its folder, and the two views."""
    frames = {}
    for table in KEYS:
        folder = str(lake / table)
        if spark:
            frames[table, "spark"] = pa.Table.from_batches(spark.read.parquet(folder)._collect_as_arrow()).to_pandas()
        frames[table, "duckdb"] = duckdb.read_parquet(f"{folder}/*.parquet").to_arrow_table().to_pandas()
        frames[table, "pandas"] = pd.read_parquet(folder)
    frames = {(table, reader): frame.sort_values(KEYS[table]) for (table, reader), frame in frames.items()}
    return frames | views(Lake.open(lake))


def views(lake: Lake) -> dict[tuple[str, str], pd.DataFrame]:
    keys = {"expressions": "face_id", "outcomes": "url"}
    return {
        (view, "duckdb"): duckdb_views.select(lake, f"FROM {view} ORDER BY {key}").to_pandas()
        for view, key in keys.items()
    }


def assert_same(got: dict, wanted: dict) -> None:
    """The rows agree but for their times, and for the names of the packs that they point into."""
    for name, frame in wanted.items():
        columns = [c for c in frame if not c.endswith("_at") and not c.startswith("pack") and c != "faces"]
        ours, theirs = (rows[columns].reset_index(drop=True) for rows in (got[name], frame))
        pd.testing.assert_frame_equal(ours, theirs, atol=1e-4, obj=str(name))


def assert_tidy(path: Path, discarded: str | None = None) -> None:
    """Every pointer leads to bytes, but those into a folder that was `discarded`, and nothing else is left."""
    lake = Lake.open(path)
    pointers = " UNION ALL ".join(
        f"SELECT pack, pack_offset, pack_length FROM {table} WHERE pack IS NOT NULL"
        for table in ("downloads", "images", "annotations")
    )
    rows = duckdb_views.select(lake, pointers).to_pylist()
    rows = [row for row in rows if row["pack"].rpartition("/")[0] != discarded]
    with PackReader(lake) as packs:
        assert all(any(packs.read(row)) for row in rows)
    assert {str(file.relative_to(path)) for file in path.rglob("*.tar")} == {row["pack"] for row in rows}
    assert [file for file in (path / "_staging").rglob("*") if file.is_file()] == []


def drill(photos: Path, scratch: Path, kills: int, races: int, batch_size: int, seed: int) -> Counter:
    """Return how often each (stage, victim) was hit."""
    rng, spark, hits = random.Random(seed), session.start("local[1]"), Counter()
    finish(start(photos, scratch / "calm", batch_size))
    wanted, total = contents(scratch / "calm", spark), sum(commits(scratch / "calm").values())
    trial = 0
    while hits.total() < kills or races:
        lake, trial = scratch / f"lake{trial}", trial + 1
        if hits.total() < kills:
            for count in sorted(rng.sample(range(total), min(5, kills - hits.total(), total))):
                victim = VICTIMS[hits.total() % len(VICTIMS)]
                if (lake / "models").is_dir() and sum(commits(lake).values()) == total:
                    break
                count = max(count, sum(commits(lake).values()) + 1)
                stage = kill_after(start(photos, lake, batch_size), lake, count, victim, rng.uniform(0, 0.15))
                hits.update([(stage, victim)] if stage else [])
                assert_whole(lake)
            finish(start(photos, lake, batch_size))
        else:
            races -= 1
            first = start(photos, lake, batch_size)
            time.sleep(rng.uniform(0, 1))
            for run in (start(photos, lake, batch_size), first):
                finish(run)
        assert_same(contents(lake, spark), wanted)
        assert_tidy(lake)
    return hits

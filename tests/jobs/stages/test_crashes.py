import ctypes
import os
import resource
import signal
import subprocess
import time

import pyarrow as pa
import pytest

from emotionet_jobs.cluster import tasks
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.stages import filter
from emotionet_udf.spark.isolation import Crashed, guarded
from support.answers import outcomes
from support.crashes import assert_same, assert_tidy, assert_whole, commits, drill, start, views
from support.launch import EMOTIONET, ENVIRONMENT


def test_kills_and_a_race_end_with_the_undisturbed_rows(spark, photos, tmp_path):
    assert drill(photos, tmp_path, kills=2, races=1, batch_size=2, seed=1).total() == 2


def test_an_image_that_crashes_native_code_is_one_failed_row(emotionet, lake, photos, tmp_path, monkeypatch):
    poison = (photos / "excitement/rocket.jpg").read_bytes()

    examine = filter.examine

    def look(data, detector):
        return ctypes.string_at(0) if data == poison else examine(data, detector)

    monkeypatch.setattr(filter, "examine", look)
    said = emotionet("run", photos, "--lake", tmp_path).stderr
    assert outcomes(tmp_path, photos) == outcomes(lake, photos) | {"excitement/rocket.jpg": "failed"}
    assert "SIGSEGV" in said
    assert_tidy(tmp_path)


def test_a_hang_in_native_code_costs_only_its_own_row(spark):
    def nap(rows):
        for row in rows:
            try:
                guarded(lambda row=row: ctypes.CDLL(None).sleep(row["seconds"]), seconds=1)
                yield {"result": "done"}
            except Crashed as error:
                yield {"result": str(error)}

    rows = tasks.apply(spark, pa.table({"seconds": [0, 600, 0]}), nap, pa.schema([("result", pa.string())]), "", 9)
    assert rows["result"].to_pylist() == ["done", "took over 1 s", "done"]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_failed_write_is_one_line_and_loses_nothing(emotionet, lake, photos, tmp_path):
    # A cap on the size of files fails a write in the middle, as a full disk does.
    done = subprocess.run(
        [EMOTIONET, "run", photos, "--lake", tmp_path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
    assert "File too large" in done.stderr
    assert_whole(tmp_path)
    emotionet("run", photos, "--lake", tmp_path)
    assert_same(views(Lake.open(tmp_path)), views(lake))
    assert_tidy(tmp_path)


def test_ctrl_c_ends_without_a_trace(photos, tmp_path):
    run = start(photos, tmp_path, batch_size=1)
    while not commits(tmp_path)["downloads"] and run.poll() is None:
        time.sleep(0.01)
    time.sleep(0.2)
    os.killpg(run.pid, signal.SIGINT)
    said = run.communicate(timeout=60)[1]
    assert run.returncode == 130
    assert "Traceback" not in said

import json
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import fs

from emotionet_jobs.lake import appends, duckdb_views, locks, packs, runs
from emotionet_jobs.lake.commits import MARKER, Lake
from emotionet_jobs.lake.packs import ORIGINALS, PackReader, PackWriter
from emotionet_jobs.lake.storage import Hdfs
from emotionet_schemas.errors import UserError
from emotionet_schemas.tables import DOWNLOADS, FORMAT_VERSION


@pytest.fixture
def empty(tmp_path):
    with runs.writing(Lake.open(tmp_path / "a [1] *lake=", create=True)) as lake:
        yield lake


def downloads(*urls, **columns):
    row = {"version": "", "status": "fetched", "transient": False} | columns
    return pa.Table.from_pylist([row | {"url": url} for url in urls], DOWNLOADS)


def test_a_number_is_published_once(empty):
    assert empty.publish("downloads", 0, downloads("first"))
    assert not empty.publish("downloads", 0, downloads("second"))
    assert duckdb_views.select(empty, "SELECT url FROM downloads")["url"].to_pylist() == ["first"]


def test_racing_writers_neither_lose_nor_double_a_row(empty):
    def write(start):
        for first in range(start, 40, 4):
            appends.commit_downloads(empty, downloads(*map(str, range(first, first + 6))))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert sorted(pd.read_parquet(empty.storage.path("downloads")).url.astype(int)) == list(range(45))
    assert empty.numbers("downloads") == list(range(len(empty.files("downloads"))))


def test_only_a_transient_failure_leaves_room_for_another_attempt(empty):
    appends.commit_downloads(empty, downloads("u", status="failed", transient=True))
    assert appends.commit_downloads(empty, downloads("u")) == 1
    assert appends.commit_downloads(empty, downloads("u")) == 0
    assert duckdb_views.select(empty, "SELECT attempt FROM downloads ORDER BY 1")["attempt"].to_pylist() == [1, 2]


def test_packs_are_plain_tar_files_that_roll_over(empty, monkeypatch):
    monkeypatch.setattr(packs, "PACK_BYTES", 2000)
    contents = [bytes([size % 251]) * size for size in (1, 511, 512, 513, 3000, 7)]
    with PackWriter(empty, ORIGINALS) as writer:
        pointers = [writer.add(str(index), data) for index, data in enumerate(contents)]
    with PackReader(empty) as reader:
        assert [reader.read(pointer) for pointer in pointers] == contents
    assert pointers[0]["pack"] != pointers[-1]["pack"]
    with tarfile.open(empty.storage.path(pointers[0]["pack"])) as archive:
        assert archive.extractfile("1").read() == contents[1]


def test_a_dead_runs_loose_packs_go_and_a_live_runs_stay(empty):
    def store(lake):
        with PackWriter(lake, ORIGINALS) as writer:
            return writer.add("id", b"bytes")

    live = store(empty)
    with pytest.raises(KeyboardInterrupt), runs.writing(empty) as dying:
        loose, committed = store(dying), store(dying)
        appends.commit_downloads(dying, downloads("u", **committed))
        raise KeyboardInterrupt
    with runs.writing(empty):
        assert [empty.storage.exists(pointer["pack"]) for pointer in (live, committed, loose)] == [True, True, False]
        assert not empty.storage.exists(dying.staging)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / MARKER).write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(UserError, match="upgrade emotionet"):
        Lake.open(tmp_path)


def test_a_folder_of_other_things_never_becomes_a_lake(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(UserError, match="not a lake"):
        Lake.open(tmp_path, create=True)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


@given(st.lists(st.tuples(st.binary(min_size=1, max_size=1500), st.integers(0, 2)), min_size=1, max_size=6))
@settings(max_examples=30, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
def test_erasing_leaves_a_tar_file_of_just_the_kept_members_in_their_places(empty, members):
    with PackWriter(empty, ORIGINALS) as writer:
        rows = [(writer.add(f"m{at}", data), f"m{at}", data, life) for at, (data, life) in enumerate(members)]
    pack = rows[0][0]["pack"]
    for age in (1, 2):
        kept = [row for row in rows if row[3] >= age]
        packs.keep_only(empty, pack, [(row[0]["pack_offset"], row[0]["pack_length"]) for row in kept])
        with PackReader(empty) as reader, tarfile.open(empty.storage.path(pack)) as archive:
            assert [reader.read(row[0]) for row in kept] == [row[2] for row in kept]
            found = [(member.name, archive.extractfile(member).read()) for member in archive]
        assert [member for member in found if member[0] != "erased"] == [row[1:3] for row in kept]
        assert not any(any(data) for name, data in found if name == "erased")


def test_on_hadoop_a_commit_never_takes_the_place_of_another(spark, tmp_path):
    storage = Hdfs(f"file:{tmp_path}", fs.LocalFileSystem(), str(tmp_path))
    for name in ("first", "second", "third"):
        (tmp_path / name).write_text(name)
    assert [storage.create("first", "commit"), storage.create("second", "commit")] == [True, False]
    assert storage.read("commit") == b"first"
    storage.replace("third", "commit")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("commit", "third")]


def test_a_lock_has_one_sole_holder_or_any_number_that_share_it(empty):
    inside, met = [], []

    def hold(turn):
        with runs.present(empty) as run, locks.held(run, "x", "", shared=turn % 2 == 0):
            inside.append(turn % 2)
            time.sleep(0.01)
            met.append(list(inside))
            inside.remove(turn % 2)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(hold, range(24)))
    assert len(met) == 24
    assert all(holders == [1] for holders in met if 1 in holders)


def test_a_run_that_takes_a_lock_again_and_again_lets_a_waiting_one_in(empty):
    order = []

    def wait_for_it():
        with runs.present(empty) as run, locks.held(run, "x", ""):
            order.append("waiter")

    with ThreadPoolExecutor(1) as pool:
        with locks.held(empty, "x", ""):
            waiter = pool.submit(wait_for_it)
            while not any(".waiting." in entry.base_name for entry in empty.storage.entries(locks.LOCKS)):
                assert not waiter.done()
        with locks.held(empty, "x", ""):
            order.append("again")
    assert order == ["waiter", "again"]

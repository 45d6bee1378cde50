"""A lake on moto's mock of S3, served on loopback."""

import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests

from emotionet_jobs.lake import locks, runs, storage
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.reviews import ledger
from emotionet_jobs.review import judging
from emotionet_schemas.errors import UserError
from emotionet_schemas.statuses import Verdict
from support.answers import ask
from support.coded_lake import SMILE, STERN, faces
from support.launch import FROZEN
from support.mock_s3 import mock_s3
from support.one_process import Command, emotionet
from support.served import served
from support.traces import IDS, pieces
from support.videos import swaying, write_video


@pytest.fixture(scope="module")
def s3():
    with mock_s3() as client:
        yield client


@pytest.fixture
def bucket(s3):
    s3.create_bucket(Bucket=(name := uuid.uuid4().hex))
    return name


def test_racing_runs_a_forget_and_a_repair_work_as_on_a_disk(study, s3, bucket):
    study.put(a_one="C", a_half="c", a_two="H")
    where = ["--lake", location := f"s3://{bucket}/lake"]
    racers = [Command(["run", "a", "--model", FROZEN / "model.npz", *where]) for _ in range(2)]
    for racer in racers:
        racer.start()
    assert [racer.finish().error for racer in racers] == [None, None]
    assert sorted(ask(location, "SELECT image_id FROM annotations")) == sorted([(IDS["C"],), (IDS["H"],)])

    assert emotionet("forget", "--url", "a/half.jpg", *where) is None
    keys = [entry["Key"] for entry in s3.list_objects_v2(Bucket=bucket)["Contents"]]
    everything = b"".join(s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys)
    assert [any(piece in everything for piece in pieces(name)) for name in "CcH"] == [False, False, True]

    s3.delete_object(Bucket=bucket, Key="lake/images/00000000.parquet")
    assert "images/00000000.parquet is missing" in emotionet("run", *where)
    assert emotionet("check", "--repair", *where) is None
    assert ask(location, "SELECT image_id FROM expressions") == [(IDS["H"],)]


def test_a_video_is_coded_from_the_bucket_and_forgotten(study, s3, bucket):
    write_video(study.root / "clip.mp4", swaying(3, height=180))
    where = ["--lake", location := f"s3://{bucket}/lake"]
    assert emotionet("run", "clip.mp4", "--model", FROZEN / "model.npz", *where) is None
    assert ask(location, "SELECT frame FROM frames WHERE au12 > 0 ORDER BY frame") == [(0,), (1,), (2,)]
    assert emotionet("forget", "--url", "clip.mp4", *where) is None
    keys = [entry["Key"] for entry in s3.list_objects_v2(Bucket=bucket)["Contents"] if entry["Size"]]
    assert not [key for key in keys if key.split("/")[1] in ("originals", "video_frames", "video_episodes")]


def test_a_run_that_falls_silent_stops_committing_and_loses_its_locks(bucket, monkeypatch):
    lake = Lake.open(f"s3://{bucket}/lake", create=True)
    with runs.present(lake) as silent, runs.alone(silent):
        monkeypatch.setattr(storage, "LEASE_SECONDS", 1)
        time.sleep(1.1)
        with runs.present(lake) as other, runs.step(other):
            assert not locks.is_alive(other, silent.run)
        monkeypatch.setattr(storage, "SILENT_SECONDS", 1)
        with pytest.raises(UserError, match="lost touch"):
            silent.publish_file("late", b"")
    assert not lake.storage.exists("late")


@pytest.fixture
def uploaded(coded, s3, bucket):
    for file in filter(Path.is_file, Path(coded.location).rglob("*")):
        s3.put_object(Bucket=bucket, Key=f"lake/{file.relative_to(coded.location)}", Body=file.read_bytes())
    return Lake.open(f"s3://{bucket}/lake")


def test_reviews_are_saved_shown_learnt_from_and_forgotten(uploaded):
    where = ["--lake", uploaded.location]
    with served(uploaded) as site:
        for facs in ("4B+15", "4C+15"):  # within the second to which S3 rounds a file's time
            seen = re.search(r'name="seen" value="([^"]+)"', requests.get(f"{site}/faces/{SMILE}").text)[1]
            fields = {"coder": "ann", "verdict": "accept", "recoded": 1, "facs": facs, "seen": seen}
            assert requests.post(f"{site}/faces/{SMILE}/reviews", fields, headers={"Origin": site}).ok
        assert "4C+15" in requests.get(f"{site}/faces/{SMILE}").text
    assert ask(uploaded, "SELECT face_id, aus, au04 FROM expressions WHERE reviewed") == [(SMILE, [4, 15], 3)]
    assert emotionet("train", *where, "--from", "shipped", "--out", "mine.npz") is None
    assert emotionet("forget", "--image", SMILE, *where) is None
    assert ask(uploaded, "SELECT count(*) FROM reviews") == [(0,)]


def test_two_coders_lose_no_review_as_the_files_fill_up(uploaded, monkeypatch):
    monkeypatch.setattr(ledger, "FILE_ROWS", 4)
    face = faces(uploaded)[STERN]

    def code(name):
        with ledger.opened(uploaded) as reviews:
            return [(reviews.add([judging.review(face, name, Verdict.REJECT)]), name) for _ in range(3)]

    with ThreadPoolExecutor(2) as pool:
        saved = sorted(row for rows in pool.map(code, ["ann", "bo"]) for row in rows)
    assert ask(uploaded, "SELECT sequence, coder FROM reviews ORDER BY 1") == saved
    assert [sequence for sequence, _ in saved] == list(range(6)) and len(uploaded.files("reviews")) == 2


def test_a_save_in_the_middle_of_a_read_is_no_damage(uploaded, monkeypatch):
    review, plain = judging.review(faces(uploaded)[STERN], "ann", Verdict.REJECT), storage.S3.open

    def interrupted(store, name):
        file = plain(store, name)
        if name.startswith("reviews/"):
            monkeypatch.setattr(storage.S3, "open", plain)
            reviews.add([review | {"coder": "somebody else"}])
        return file

    with ledger.opened(uploaded) as reviews:
        reviews.add([review])
        monkeypatch.setattr(storage.S3, "open", interrupted)
        assert ask(uploaded, "SELECT count(*) FROM reviews") == [(2,)]

import json
import os
import re
import shutil
import signal
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pytest
from pyspark import TaskContext

from emotionet_jobs import api
from emotionet_jobs.cli.demo import PHOTOS
from emotionet_jobs.lake import appends, duckdb_views, packs, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.stages import videos
from emotionet_jobs.stages.crawl import folder_sightings
from emotionet_schemas.tables import DOWNLOADS
from emotionet_udf.recognition.model import Model
from emotionet_udf.video import blocks
from support import manual, one_process
from support.launch import FROZEN, ROOT
from support.videos import photo, swaying, write_video

MODEL = FROZEN / "model.npz"


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    """A talk of 25 seconds at a frame a second, a glimpse of three frames, a rocket, and a damaged file."""
    folder = tmp_path_factory.mktemp("films")
    write_video(folder / "talk.mp4", swaying(25, height=180), 1, g=7)
    write_video(folder / "glimpse.mkv", swaying(3, ("hopper.jpg",), 180))
    write_video(folder / "rocket.avi", [photo("rocket.jpg")[:200, :300]] * 2)
    (folder / "cut.mp4").write_bytes((folder / "talk.mp4").read_bytes()[:900])
    return folder


@pytest.fixture(autouse=True)
def short_stretches(monkeypatch):
    monkeypatch.setattr(videos, "BLOCKS_A_STRETCH", 1)


@pytest.fixture
def talk(study, films):
    (study.root / "in").mkdir()
    shutil.copy(films / "talk.mp4", "in")
    return study.root / "in/talk.mp4"


@pytest.fixture
def measured(monkeypatch):
    """The first block of each stretch that has been measured."""
    firsts, measure = [], blocks.measure
    monkeypatch.setattr(blocks, "measure", lambda *given, **more: firsts.extend(given[3:4]) or measure(*given, **more))
    return firsts


def rows(lake, query):
    with api.connect(lake) as db:
        return db.sql(query).fetchall()


def frames(lake):
    return rows(lake, "FROM frames ORDER BY url, frame, face")


def outcomes(lake):
    return {url.split("/")[-1]: status for url, status in rows(lake, "SELECT url, status FROM outcomes")}


def spoil(path):
    data = bytearray(path.read_bytes())
    at = 4 if path.suffix == ".parquet" else len(data) // 2  # the middle of a small table is its footer
    data[at : at + 64] = b"\xaa" * 64
    path.write_bytes(data)


def test_a_study_on_spark_gets_the_rows_of_inspect(emotionet, spark, films, tmp_path):
    folder, lake = shutil.copytree(films, tmp_path / "in"), tmp_path / "lake"
    shutil.copy(folder / "talk.mp4", folder / "the same.mov")
    shutil.copy(PHOTOS / "hopper.jpg", folder)
    table = "file,participant,condition,licence,baseline\ntalk.mp4,P1,joy,CC0,track\n"
    table += "glimpse,P2,,,hopper.jpg\nhopper,P2,rest,CC BY\n"
    (folder / "study.csv").write_text(table)
    emotionet("run", folder, "--lake", lake)
    assert outcomes(lake) == {
        **dict.fromkeys(["talk.mp4", "glimpse.mkv", "hopper.jpg"], "annotated"),
        **{"the%20same.mov": "duplicate", "rocket.avi": "no_face", "cut.mp4": "undecodable"},
    }
    assert rows(lake, "SELECT participant, condition, licence FROM expressions") == [("P2", "rest", "CC BY")]
    given = [folder / "glimpse.mkv", folder / "talk.mp4"]
    printed = json.loads(emotionet("inspect", *given, "--format", "json", "--episodes", tmp_path / "e.csv").stdout)
    stored = duckdb_views.select(Lake.open(lake), "FROM frames ORDER BY url, frame")
    shared = [name for name in stored.column_names if name in printed[0]]
    assert len(shared) > 100 and stored.num_rows == 28
    assert pa.Table.from_pylist(printed, stored.select(shared).schema).equals(stored.select(shared))
    assert set(stored["baseline"].to_pylist()) == {"photo", "track"}
    query = "SELECT participant, au, onset_frame, apex_frame, offset_frame FROM episodes ORDER BY url, onset_frame, au"
    episodes = pd.read_csv(tmp_path / "e.csv")[["participant", "au", "onset_frame", "apex_frame", "offset_frame"]]
    assert rows(lake, query) == list(episodes.itertuples(index=False, name=None)) != []
    api.register(spark, lake)
    for each in (
        query,
        "SELECT condition, licence, frame, aus FROM frames ORDER BY url, frame",
        "SELECT * FROM videos ORDER BY url",
    ):
        assert list(map(tuple, spark.sql(each).collect())) == rows(lake, each)
    assert not list((lake / "_stretches").iterdir())
    assert len(list((lake / "crops").rglob("*.tar"))) == 1  # the photo's


@pytest.mark.parametrize("kill_at", ["-2-end", "create video_episodes"])
def test_a_kill_and_a_rerun_give_the_same_rows_and_measure_nothing_twice(study, talk, measured, kill_at):
    assert study.begin("run", "in", kill_at=kill_at).finish().killed
    assert (frames(study.lake), outcomes(study.lake)) == ([], {"talk.mp4": "pending"})
    measured.clear()
    study.do("run")
    assert measured == [2] * (kill_at == "-2-end")
    whole = api.annotate_video(talk, MODEL)
    assert rows(study.lake, "SELECT frame, au12_prob FROM video_frames") == list(
        zip(whole.frame, whole.au12_prob, strict=True)
    )
    study.do("check")


def test_a_damaged_stretch_is_measured_again(study, talk, measured):
    study.begin("run", "in", kill_at="create video_frames").finish()
    spoil(next(study.lake.glob("_stretches/*-1-2")))
    study.do("run")
    assert (measured, len(frames(study.lake))) == ([0, 1, 2, 1], 25)


def test_two_runs_side_by_side_store_each_frame_once(study, talk):
    first = study.begin("run", "in", pause_at="-1-2")
    study.do("run", "in")
    assert first.finish().error is None
    assert rows(study.lake, "SELECT (SELECT count(*) FROM video_frames), count(*) FROM video_codings") == [(25, 1)]
    assert not list(study.lake.glob("_stretches/*"))


def test_choices_hold_for_the_files_that_they_were_made_for(study, talk, films, measured):
    def chosen():
        return rows(study.lake, "SELECT frames, fps, baseline, participant FROM videos ORDER BY url")

    study.do("run", "in", "--fps", 0.2, "--baseline", "0-5")
    shutil.copy(films / "glimpse.mkv", "in")
    (study.root / "in/study.csv").write_text("file,participant\ntalk.mp4,P1\n")
    study.do("run", "in")
    assert chosen() == [(3, None, None, None), (5, 0.2, "0-5", "P1")]
    measured.clear()
    (study.root / "in/study.csv").write_text("file,participant\ntalk.mp4,P9\n")
    study.do("run", "in")
    assert (measured, rows(study.lake, "SELECT DISTINCT participant FROM frames WHERE frame > 3")) == ([], [("P9",)])
    study.do("run", talk, "--fps", 0, "--baseline", "none")
    assert chosen()[1] == (25, None, None, "P9")
    study.do("run", talk, "--fps", 0.2, "--baseline", "0-5")
    assert (chosen()[1], len(frames(study.lake)), len(measured)) == ((5, 0.2, "0-5", "P9"), 8, 3)
    assert "names none" in study.error("run", "--fps", 5)


def test_a_baseline_that_fails_is_an_outcome_until_it_is_mended(study, talk):
    study.do("run", "in", "--fps", 0.1, "--baseline", "40-50")
    assert rows(study.lake, "SELECT status, detail FROM outcomes") == [
        ("failed", "no face is seen in the baseline, from 40 to 50 seconds")
    ]
    study.do("run", "in", "--baseline", PHOTOS / "collins.jpg")
    assert rows(study.lake, "SELECT baseline, count(*) FROM frames GROUP BY 1") == [("photo", 3)]


def test_another_model_codes_from_the_lake_or_the_file_or_says_that_both_are_gone(study, talk):
    def seen():
        return rows(study.lake, "SELECT count(*), count(emotion), count(DISTINCT model_id) FROM frames")[0]

    study.do("run", "in", "--fps", 0.1, "--no-emotions")
    assert seen() == (3, 0, 1)
    assert rows(study.lake, "SELECT count(emotion) + count(prototype) FROM video_frames") == [(0,)]
    talk.rename("away.mp4")
    study.do("annotate", "--model", "shipped", "--emotions")
    assert seen() == (3, 3, 1)
    shutil.rmtree(study.lake / "originals")
    study.do("annotate", "--no-emotions")
    assert (seen(), rows(study.lake, "SELECT status, detail FROM outcomes")) == (
        (0, 0, 0),
        [("failed", videos.NO_BYTES)],
    )
    (study.root / "away.mp4").rename(talk)
    study.do("annotate")
    assert seen() == (3, 0, 1)
    study.do("check")


@pytest.mark.parametrize("kill_at", [None, "-2-end"])
def test_forget_leaves_no_byte_row_or_name_of_a_video(study, talk, films, kill_at):
    shutil.copy(films / "glimpse.mkv", "in")
    shutil.copy(talk, "in/copy.mp4")
    (study.root / "in/study.csv").write_text("file,participant\ntalk.mp4,P-one\ncopy.mp4,P-one\nglimpse.mkv,P-two\n")
    study.begin("run", "in", "--fps", 0.1, kill_at=kill_at).finish()
    study.do("forget", "--url", talk)
    files = [file for file in study.lake.rglob("*") if file.is_file()]
    assert not [file for file in files if packs.image_id(talk.read_bytes()) in file.name]
    assert not [file for file in files if talk.read_bytes()[3000:3064] in file.read_bytes()]
    study.do("run", "in")
    assert outcomes(study.lake) == {"talk.mp4": "forgotten", "copy.mp4": "forgotten", "glimpse.mkv": "annotated"}
    assert rows(study.lake, "SELECT participant FROM study") == [("P-two",)]
    for table in ("video_frames", "video_codings", "images"):
        assert rows(study.lake, f"SELECT count(*) FROM {table}") == [(1,)]
    study.do("check")


@pytest.mark.parametrize(
    ("files", "harm"),
    [
        ("video_frames/*", spoil),
        ("video_episodes/*", Path.unlink),
        ("video_codings/*", Path.unlink),
        ("originals/*/*", spoil),
    ],
)
def test_check_names_damage_and_a_repair_brings_the_same_rows_back(study, talk, monkeypatch, files, harm):
    monkeypatch.setattr(packs, "_CHUNK", 1000)
    study.do("run", "in", "--fps", 0.1)
    before = frames(study.lake)
    (file,) = study.lake.glob(files)
    harm(file)
    assert "damaged" in study.error("check")
    study.do("check", "--repair")
    assert frames(study.lake) == before != []


def test_a_model_s_further_aus_reach_the_views_beside_an_earlier_model_s_rows(study, talk):
    old = Model.load(MODEL)
    labels = [{"au12": "au13"}.get(label, label) for label in old.recogniser.labels]
    Path("new.npz").write_bytes(Model.of(replace(old.recogniser, labels=labels), None, None, None, old.seen).to_bytes())
    study.do("run", "in", "--fps", 0.1)
    study.do("annotate", "--model", "new.npz")
    assert rows(study.lake, "SELECT count(*), count(au12), min(au13) > 0 FROM frames") == [(3, 0, True)]
    assert rows(study.lake, "SELECT count(*) FROM episodes WHERE au = 13") == [(1,)]
    study.do("annotate", "--model", MODEL)
    assert rows(study.lake, "SELECT count(*), count(au12) FROM frames") == [(3, 3)]


def test_a_video_that_kills_its_process_is_one_failed_row(study, talk, films, monkeypatch):
    def measure(video, *more, real=blocks.measure):
        if video.outline().frames > 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return real(video, *more)

    shutil.copy(films / "glimpse.mkv", "in")
    monkeypatch.setattr(blocks, "measure", measure)
    monkeypatch.setattr(TaskContext, "get", lambda: SimpleNamespace(attemptNumber=lambda: 1))  # work goes to a child
    study.do("run", "in")
    assert rows(study.lake, "SELECT status, detail, frames FROM videos ORDER BY url") == [
        ("annotated", None, 3),
        ("failed", "reading this video crashed with SIGKILL", None),
    ]


def test_redetect_codes_a_video_with_the_other_detector_and_the_lake_can_be_summed_up(study, talk, capsys):
    study.do("run", "in", "--fps", 0.1)
    study.do("run", "--redetect", "--detector", "viola-jones")
    assert rows(study.lake, "SELECT detector FROM current_codings") == [("viola-jones",)]
    for command in ("check", "report", "status"):
        study.do(command)
    assert re.search(r"annotated +1\n", capsys.readouterr().out)


def test_the_manual_s_examples_run_and_export_writes_what_inspect_prints(study, films, capsys):
    for folder in ("p01", "p02"):
        (study.root / "study" / folder).mkdir(parents=True)
    shutil.copy(films / "glimpse.mkv", "study/p01/joke.mp4")
    shutil.copy(PHOTOS / "hopper.jpg", "study/p01/rest.jpg")
    write_video(study.root / "study/p02/joke.mp4", [*swaying(3, ("hopper.jpg",), 180), *swaying(3, height=180)], 1)
    shutil.copy(films / "glimpse.mkv", "clip.mp4")
    for language, _, code, _ in manual.blocks(ROOT / "docs/video.md"):
        if language == "csv":
            Path("study/study.csv").write_text(code + "rest.jpg,P01,rest\n")
        elif language == "sql":
            assert [row[:4] for row in rows("lake", code)] == [("P02", "amusement", 1, 2)]
        elif language == "sh":
            assert not any(one_process.emotionet(*line.split(" > ")[0].split()[1:]) for line in code.splitlines())
    assert pd.read_csv("openface/videos.csv")[["file", "participant"]].values.tolist() == [
        ["videos/p01/joke.csv", "P01"],
        ["videos/p02/joke.csv", "P02"],
    ]
    capsys.readouterr()
    one_process.emotionet("inspect", "study/p02/joke.mp4", "--baseline", "0-2", "--format", "openface")
    assert capsys.readouterr().out == Path("openface/videos/p02/joke.csv").read_text()
    study.do("export", "--out", "crops")
    assert pd.read_csv("crops/labels.csv").subject.tolist() == ["P01"]
    study.do("export", "--as", "openface", "--out", "some", "--max-yaw", 80)
    assert ("Left out 2 videos" in capsys.readouterr().err, Path("some/videos").exists()) == (True, False)


def test_a_video_that_the_first_release_refused_is_read_again(study, talk):
    with runs.writing(Lake.open(study.lake, create=True)) as lake:
        folder_sightings.discover(lake, [talk], "old")
        (row,) = duckdb_views.select(lake, "SELECT url, version FROM sightings").to_pylist()
        row |= {"status": "undecodable", "detail": "not in a known image format", "transient": False}
        appends.commit_downloads(lake, pa.Table.from_pylist([row], DOWNLOADS))
    study.do("run", "in", "--fps", 0.1)
    assert outcomes(study.lake) == {"talk.mp4": "annotated"}

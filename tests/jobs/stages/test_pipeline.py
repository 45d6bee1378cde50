import csv
import os
import shutil
from pathlib import Path

import pytest

from emotionet_jobs.lake import duckdb_views, numbering
from emotionet_jobs.lake.commits import Lake
from emotionet_schemas.facs import au_column
from emotionet_udf.recognition.model import Model
from support.answers import ask, outcomes
from support.crashes import assert_same, views
from support.pictures import encoded, photo, portrait


def files(path):
    return {file: file.stat().st_mtime_ns for file in Path(path).rglob("*") if file.is_file()}


@pytest.fixture
def copy(lake, tmp_path):
    return shutil.copytree(lake.location, tmp_path / "lake")


def test_every_file_has_its_outcome(lake, photos):
    assert outcomes(lake, photos) == {
        "happiness/collins.jpg": "annotated",
        "joy/collins.jpg": "duplicate",
        "joy/broken.jpg": "undecodable",
        "pride/hopper.jpg": "annotated",
        "pride/hopper_small.jpg": "duplicate",
        "excitement/rocket.jpg": "no_face",
    }


def test_a_smile_is_happy_and_has_its_copys_keyword(lake):
    ((aus, emotion, keywords, concepts),) = ask(
        lake, "SELECT aus, emotion, keywords, concepts FROM expressions WHERE url LIKE '%collins%'"
    )
    assert {12, 25} <= set(aus)
    assert (emotion, keywords) == ("happy", ["happiness", "joy"])
    assert "joy.n.01" in concepts


def test_an_exact_copy_is_not_decoded(lake):
    assert ask(lake, "SELECT (SELECT count(*) FROM downloads), (SELECT count(*) FROM images)") == [(6, 5)]


def test_a_second_run_writes_nothing(emotionet, photos, copy):
    before = files(copy)
    emotionet("run", photos, "--lake", copy)
    assert files(copy) == before


def test_a_new_crawl_is_deduplicated_against_the_lake_and_adds_its_keyword(emotionet, copy, tmp_path):
    (tmp_path / "Awe").mkdir()
    photo("hopper").resize((1024, 1200)).save(tmp_path / "Awe" / "larger.jpg")
    faces, before = ask(copy, "SELECT face_id FROM expressions ORDER BY 1"), files(copy)
    emotionet("run", tmp_path / "Awe", "--lake", copy, "--crawl", "second")
    assert ask(copy, "SELECT face_id FROM expressions ORDER BY 1") == faces
    assert ask(copy, "SELECT keywords FROM expressions WHERE url LIKE '%hopper%'") == [(["awe", "pride"],)]
    assert ask(copy, "SELECT status FROM outcomes WHERE crawl_id = 'second'") == [("duplicate",)]
    del before[copy / numbering.COUNTS]
    assert {file: time for file, time in before.items() if "_index" not in file.parts}.items() <= files(copy).items()


def test_the_stages_one_by_one_and_in_small_batches_give_the_rows_of_run(emotionet, lake, photos, tmp_path):
    emotionet("crawl", photos, "--lake", tmp_path, "--batch-size", 2)
    assert set(outcomes(tmp_path, photos).values()) == {"pending"}
    for stage in ("filter", "dedup", "annotate"):
        emotionet(stage, "--lake", tmp_path)
    assert_same(views(Lake.open(tmp_path)), views(lake))


def test_a_new_model_needs_only_the_crops_and_the_lake_keeps_to_it(emotionet, copy, tmp_path):
    shutil.rmtree(copy / "originals")
    before = ask(copy, "SELECT face_id, aus FROM expressions ORDER BY 1")
    emotionet("annotate", "--lake", copy, "--no-emotions")
    assert ask(copy, "SELECT face_id, aus FROM expressions ORDER BY 1") == before
    assert ask(copy, "SELECT count(*), count(emotions) FROM annotations GROUP BY model_id ORDER BY 2") == [
        (2, 0),
        (2, 2),
    ]
    photo("rocket").save(tmp_path / "more.png")
    emotionet("run", tmp_path / "more.png", "--lake", copy)
    assert ask(copy, "SELECT count(*), count(emotion), count(emotions) FROM expressions") == [(2, 0, 0)]


def test_odd_folders_are_harmless(emotionet, tmp_path):
    root = tmp_path / "Fear"
    (root / "day_1").mkdir(parents=True)
    data = encoded(portrait())
    for name in ("_DSC001.JPG", "._DSC001.JPG", ".DS_Store", "day_1/é 100% [1]#?", os.fsdecode(b"day_1/latin\xe9")):
        (root / name).write_bytes(data)
    (root / "diary.doc").write_text("not for the lake" * 9)
    (root / "day_1" / "loop").symlink_to(root)
    (root / "day_1" / "up").symlink_to(tmp_path)
    (root / "self").symlink_to(root / "self")
    (root / "dangling.jpg").symlink_to(root / "nowhere")
    os.mkfifo(root / "pipe.jpg")
    for _ in range(2):
        emotionet("run", root, "--lake", root / "lake")
    assert outcomes(root / "lake", root) == {
        "_DSC001.JPG": "annotated",
        "day_1/é 100% [1]#?": "duplicate",
        "day_1/latin\N{REPLACEMENT CHARACTER}": "duplicate",
        "diary.doc": "undecodable",
        "self": "failed",
        "dangling.jpg": "failed",
    }
    assert ask(root / "lake", "SELECT max(attempt) FROM downloads") == [(1,)]
    assert ask(root / "lake", "SELECT keywords FROM expressions") == [(["fear"],)]
    assert not any(b"not for the lake" in pack.read_bytes() for pack in root.rglob("*.tar"))


def test_a_file_that_is_mended_is_read_again(emotionet, tmp_path):
    for data, status in ((encoded(portrait())[:4000], "undecodable"), (encoded(portrait()), "annotated")):
        (tmp_path / "a.jpg").write_bytes(data)
        emotionet("run", tmp_path / "a.jpg", "--lake", tmp_path / "lake")
        assert outcomes(tmp_path / "lake", tmp_path) == {"a.jpg": status}


def test_awkward_files_get_their_status_and_the_clean_files_aus(emotionet, shared, tmp_path):
    emotionet("crawl", shared / "awkward", "--lake", tmp_path)
    emotionet("filter", "--lake", tmp_path)
    # With no duplicates found, each file is annotated as if it had been run alone.
    lake = Lake.open(tmp_path)
    lake.publish("duplicates", 0, duckdb_views.select(lake, "FROM duplicates"))
    emotionet("annotate", "--lake", tmp_path)
    got = {
        name: status.replace("duplicate", "annotated") for name, status in outcomes(lake, shared / "awkward").items()
    }
    with (shared / "awkward.csv").open(encoding="utf-8") as table:
        assert got == {row["file"]: row["status"] for row in csv.DictReader(table)}
    spreads = ", ".join(f"max({au_column(au)}) - min({au_column(au)})" for au in Model.load().aus)
    assert max(ask(lake, f"SELECT {spreads} FROM expressions")[0]) <= 1

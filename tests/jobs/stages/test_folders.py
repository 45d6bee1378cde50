"""Listing and reading folders, on a disk and in a bucket."""

import random

import pyarrow.parquet as pq
import pytest

from emotionet_jobs.cluster import tasks
from emotionet_jobs.inputs import walking
from emotionet_jobs.lake import runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.stages.crawl import folder_sightings
from support.answers import ask
from support.mock_s3 import mock_s3
from support.traces import PHOTOS


@pytest.fixture
def tree(tmp_path):
    dice, folders = random.Random(0), [tmp_path / "in"]
    for number in range(60):
        folders.append(dice.choice(folders) / f"é {number}%")
        folders[-1].mkdir(parents=True)
        for name in range(dice.choice([0, 1, 25])):
            (folders[-1] / f"{name}#?.jpg").touch()
    (folders[-1] / "back").symlink_to(folders[0])
    return folders[0]


def test_folders_listed_in_pieces_on_spark_give_each_file_once(spark, tree, tmp_path, monkeypatch):
    def always(function, items, _):
        return tasks.spread(function, items, 2)

    monkeypatch.setattr(folder_sightings, "_SIGHTINGS_A_COMMIT", 100)
    monkeypatch.setattr(folder_sightings, "_FILES_A_PIECE", 10)  # for the rounds of one piece, which stay here
    with runs.writing(Lake.open(tmp_path / "lake", create=True)) as lake:
        folder_sightings.discover(Lake(lake.location, lake.run, always), [tree], "crawl")
    files = sorted((file.as_uri(), walking.version_of(file.stat())) for file in tree.rglob("*.jpg"))
    assert sorted(ask(lake, "SELECT url, version FROM sightings")) == files
    assert lake.count("sightings") == -(-len(files) // 100) > 2


def test_a_large_folder_is_cut_into_pieces(study, tree, monkeypatch):
    monkeypatch.setattr(folder_sightings, "_FILES_A_PIECE", 10)
    study.do("crawl", tree, "--batch-size", 200)
    assert sorted(ask(study.lake, "SELECT url FROM downloads")) == sorted((f.as_uri(),) for f in tree.rglob("*.jpg"))


def test_a_folder_in_a_bucket_is_run_with_its_study_and_again_only_for_what_is_new(study):
    with mock_s3() as s3:
        s3.create_bucket(Bucket="lab")
        files = {"joy/a b.jpg": PHOTOS["C"], "notes.txt": b"?", "Study.csv": b"file,participant\na b,P1\n"}
        for name, data in files.items():
            s3.put_object(Bucket="lab", Key=f"photos/{name}", Body=data)
        study.do("run", "s3://lab/photos")
        s3.put_object(Bucket="lab", Key="photos/new.jpg", Body=PHOTOS["H"])
        study.do("run", "s3a://lab/photos/")
        assert ask(study.lake, "SELECT url, keywords, participant FROM expressions ORDER BY url") == [
            ("s3://lab/photos/joy/a b.jpg", ["joy"], "P1"),
            ("s3://lab/photos/new.jpg", [], None),
        ]
        assert ask(study.lake, "SELECT count(*) FROM downloads") == [(3,)]
        study.do("export", "--as", "huggingface", "--out", "set")
        assert [
            url for file in study.root.glob("set/**/*.parquet") for url in pq.read_table(file)["url"].to_pylist()
        ] == [None] * 2
        study.do("forget", "--url", "s3://lab/photos/joy/a b.jpg")
        assert ask(study.lake, "SELECT count(*) FROM expressions") == [(1,)]
        assert study.error("run", "s3://lab/none") == "s3://lab/none does not exist"

import random

import pytest
from PIL import Image

from emotionet_jobs.lake import runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.stages import dedup
from emotionet_jobs.stages.job import Job
from emotionet_schemas.errors import UserError
from support import copies, near_misses
from support.batches import add_batch, duplicates
from support.verdicts import COLLINS, HOPPER, ROCKET, verdict


@pytest.fixture
def lake(tmp_path):
    with runs.writing(Lake.open(tmp_path / "lake", create=True)) as lake:
        yield lake


@pytest.fixture(scope="module")
def crawl():
    smiling = near_misses.smiling(COLLINS, near_misses.landmarks(COLLINS))
    return {
        "collins": copies.jpeg(COLLINS),
        "rocket": copies.jpeg(ROCKET),
        "collins.mirrored": copies.mirrored(COLLINS, None),
        "hopper": copies.jpeg(HOPPER),
        "smiling": copies.jpeg(smiling),
        "broken": b"not a picture",
        "hopper.cropped": copies.cropped(HOPPER, random.Random(0)),
        "smiling.resized": copies.resized(smiling, random.Random(0)),
        "collins.remirrored": copies.jpeg(COLLINS.transpose(Image.Transpose.FLIP_LEFT_RIGHT), 70),
    }


@pytest.mark.parametrize(("size", "longest_group"), [(9, 500), (9, 1), (3, 500)])
def test_copies_fold_into_the_first_image_however_the_work_is_cut(spark, lake, crawl, monkeypatch, size, longest_group):
    monkeypatch.setattr(dedup, "_LONGEST_GROUP", longest_group)
    for start in range(0, len(crawl), size):
        add_batch(spark, lake, dict(list(crawl.items())[start : start + size]))
    assert duplicates(lake) == {name: name.split(".")[0] for name in crawl if "." in name}


def test_near_misses_make_no_chain(spark, lake):
    smiling = near_misses.smiling(COLLINS, near_misses.landmarks(COLLINS))
    frames = {f"frame{n}": copies.jpeg(Image.blend(COLLINS, smiling, n / 20), 95) for n in range(21)}
    add_batch(spark, lake, frames)
    found = duplicates(lake)
    assert found["frame1"] == "frame0"
    assert found.get("frame20") != "frame0"
    assert not set(found) & set(found.values())
    assert all(verdict(frames[kept], frames[copy]) for copy, kept in found.items())


def test_a_batch_without_faces_gets_an_empty_file_once(spark, lake):
    add_batch(spark, lake, {"broken": b"not a picture"})
    assert not Job(lake).dedup_next()
    assert [lake.read(name).num_rows for name in lake.files("duplicates")] == [0]


def test_an_image_whose_bytes_are_damaged_takes_no_copy_and_is_named(spark, lake, crawl):
    add_batch(spark, lake, {"collins": crawl["collins"]})
    lake.storage.delete(lake.read(lake.file("images", 0))["pack"][0].as_py())
    with pytest.raises(UserError, match="image collins are damaged"):
        add_batch(spark, lake, {"mirrored": crawl["collins.mirrored"]})
    assert duplicates(lake) == {}


def test_no_studio_portrait_is_a_duplicate(spark, lake, shared):
    portraits = {path.stem: path.read_bytes() for path in sorted((shared / "studio").glob("*.jpg"))}
    add_batch(
        spark,
        lake,
        portraits | {"copy": copies.resized(Image.open(shared / "studio/001_smiling.jpg"), random.Random(0))},
    )
    assert duplicates(lake) == {"copy": "001_smiling"}

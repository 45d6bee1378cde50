import random
from pathlib import Path
from unittest import mock

import pytest
from PIL import Image

from emotionet_jobs.cli.demo import PHOTOS
from emotionet_jobs.cluster import session
from emotionet_jobs.lake import runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.index import hash_tables, segments
from emotionet_jobs.stages import copy_search, dedup
from emotionet_jobs.stages.job import Job
from emotionet_schemas.errors import UserError
from emotionet_udf.copies import scenes
from support import copies, near_misses, one_process
from support.batches import add_batch, duplicates
from support.bucket import read_only_bucket
from support.made_up_lake import make_lake
from support.verdicts import COLLINS, HOPPER, ROCKET, verdict


@pytest.fixture
def lake(tmp_path):
    with runs.writing(Lake.open(tmp_path / "lake", create=True)) as lake:
        yield lake


@pytest.fixture
def no_jvm(monkeypatch):
    one_process.install(monkeypatch)
    return session.start()


def indexed(lake):
    """Index all that is deduplicated, and return the segments' files."""
    with mock.patch.object(segments, "LEAST_ROWS", 1):
        segments.refresh(lake, [hash_tables.INDEX])
    return list(Path(lake.location).glob("_index/duplicates/*"))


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
def test_copies_fold_into_the_first_image_however_the_work_is_cut(
    no_jvm, lake, crawl, monkeypatch, size, longest_group
):
    monkeypatch.setattr(dedup, "_LONGEST_GROUP", longest_group)
    for start in range(0, len(crawl), size):
        add_batch(no_jvm, lake, dict(list(crawl.items())[start : start + size]))
    assert duplicates(lake) == {name: name.split(".")[0] for name in crawl if "." in name}


def test_tasks_on_spark_find_the_same(spark, lake, crawl, monkeypatch):
    monkeypatch.setattr(copy_search, "DRIVER_SECONDS", 0)
    for module in (copy_search, dedup):
        monkeypatch.setattr(module, "_TASK_SECONDS", 0.001)
    names = list(crawl)
    for some in (names[:2], names[2:]):  # the first has no candidate at all
        add_batch(spark, lake, {name: crawl[name] for name in some})
        indexed(lake)
    assert duplicates(lake) == {name: name.split(".")[0] for name in crawl if "." in name}


@pytest.mark.parametrize("state", ["absent", "whole", "ahead", "zeroed", "cut short"])
def test_the_state_of_the_index_changes_no_row(no_jvm, lake, crawl, state):
    # The last image meets only copies, which lead to an image that is kept in another batch.
    part = COLLINS.crop((0, 0, 400, 400))
    flood = {f"collins.{n}": copies.jpeg(part, 60 + n) for n in range(4)}
    batches = [crawl, flood, {"hopper.again": copies.jpeg(HOPPER, 50), "collins.last": copies.jpeg(part, 59)}]
    for number, batch in enumerate(batches):
        add_batch(no_jvm, lake, batch)
        if state != "absent" and number == (2 if state == "ahead" else 1):
            (segment,) = indexed(lake)
    if state in ("zeroed", "cut short"):
        data = segment.read_bytes()
        segment.write_bytes(bytes(len(data) - 1024) + data[-1024:] if state == "zeroed" else data[:-1])
    for number in (1, 2):
        rows = dedup.find_duplicates(no_jvm, lake, number, damaged := set()).to_pylist()
        assert {row["image_id"]: row["duplicate_of"] for row in rows} == {n: n.split(".")[0] for n in batches[number]}
        assert not damaged
    assert state == "absent" or segment.exists() == (state in ("whole", "ahead"))


def test_the_index_is_searched_on_s3(no_jvm, lake, crawl, monkeypatch):
    add_batch(no_jvm, lake, {name: crawl[name] for name in ("collins", "hopper")})
    indexed(lake)
    add_batch(no_jvm, lake, {name: crawl[name] for name in ("collins.mirrored", "smiling")})
    root = Path(lake.location)
    files = {f"lake/{path.relative_to(root)}": path.read_bytes() for path in root.rglob("*") if path.is_file()}
    del files["lake/images/00000000.parquet"]
    with read_only_bucket("copies", files, monkeypatch):
        rows = dedup.find_duplicates(no_jvm, Lake("s3://copies/lake"), 1, set())
    assert rows.select(["image_id", "duplicate_of"]).to_pylist() == [
        {"image_id": "collins.mirrored", "duplicate_of": "collins"}
    ]


def test_no_indexed_commit_is_read_and_false_candidates_end_at_a_glance(no_jvm, tmp_path, crawl, monkeypatch):
    with runs.writing(make_lake(tmp_path / "lake", 200, batch=80, photos=[PHOTOS / "hopper.jpg"])) as lake:
        indexed(lake)
        rows = lake.read(lake.file("images", 0))
        number = add_batch(no_jvm, lake, {"collins": crawl["collins"]})
        ours = lake.read(name := lake.file("images", number))
        borrowed = rows["fingerprint"].drop_null()[:1]  # so that a picture of Hopper is proposed
        lake.rewrite(name, ours.set_column(ours.column_names.index("fingerprint"), "fingerprint", borrowed))
        read, glances = [], []
        monkeypatch.setattr(Lake, "read", lambda *given, real=Lake.read: read.append(given[1]) or real(*given))
        monkeypatch.setattr(copy_search, "rough_map", lambda *two: glances.append(two) or scenes.rough_map(*two))
        assert copy_search.pairs(no_jvm, lake, number, 1, set()).num_rows == 0 < len(glances)
        assert set(read) == {name}


def test_near_misses_make_no_chain(no_jvm, lake):
    smiling = near_misses.smiling(COLLINS, near_misses.landmarks(COLLINS))
    frames = {f"frame{n}": copies.jpeg(Image.blend(COLLINS, smiling, n / 20), 95) for n in range(21)}
    add_batch(no_jvm, lake, frames)
    found = duplicates(lake)
    assert found["frame1"] == "frame0"
    assert found.get("frame20") != "frame0"
    assert not set(found) & set(found.values())
    assert all(verdict(frames[kept], frames[copy]) for copy, kept in found.items())


def test_a_batch_without_faces_gets_an_empty_file_once(no_jvm, lake):
    add_batch(no_jvm, lake, {"broken": b"not a picture"})
    assert not Job(lake).dedup_next()
    assert [lake.read(name).num_rows for name in lake.files("duplicates")] == [0]


def test_an_image_whose_bytes_are_damaged_takes_no_copy_and_is_named(no_jvm, lake, crawl):
    add_batch(no_jvm, lake, {"collins": crawl["collins"]})
    lake.storage.delete(lake.read(lake.file("images", 0))["pack"][0].as_py())
    with pytest.raises(UserError, match="image collins are damaged"):
        add_batch(no_jvm, lake, {"mirrored": crawl["collins.mirrored"]})
    assert duplicates(lake) == {}


def test_no_studio_portrait_is_a_duplicate(no_jvm, lake, shared):
    portraits = {path.stem: path.read_bytes() for path in sorted((shared / "studio").glob("*.jpg"))}
    add_batch(
        no_jvm,
        lake,
        portraits | {"copy": copies.resized(Image.open(shared / "studio/001_smiling.jpg"), random.Random(0))},
    )
    assert duplicates(lake) == {"copy": "001_smiling"}

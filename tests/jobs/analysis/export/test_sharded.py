"""The real `datasets` reads the exports, from local folders."""

import io
import json
import re
import shutil
import tarfile

import pytest
from PIL import Image

from emotionet_jobs.analysis.export import sharded
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from support.exports import export, load, rows
from support.odd_lake import AUTHOR, CAPTION

LEFT_OUT = re.compile("likelihood|keywords|participant|condition")
SOME = "--limit", 90, "--test-share", 0.3


@pytest.fixture(scope="module")
def crops(many, tmp_path_factory):
    return export(many, tmp_path_factory.mktemp("crops"), *SOME)


@pytest.fixture(scope="module")
def faces(many):
    return {row["face_id"]: row for row in duckdb_views.select(Lake.open(many), "FROM expressions").to_pylist()}


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(sharded, "SHARD_FACES", 25)


def is_crop(image, crops, face_id):
    with Image.open(crops / "crops" / face_id[:2] / f"{face_id}.jpg") as crop:
        return image.tobytes() == crop.tobytes()


def ids_by_split(crops):
    return {split: sorted(group.index) for split, group in rows(crops).groupby("split")}


def test_huggingface_has_the_lakes_rows_and_crops_in_their_splits(many, crops, faces, tmp_path):
    loaded = load(export(many, tmp_path, "--as", "huggingface", *SOME))
    assert {name: sorted(split["face_id"]) for name, split in loaded.items()} == ids_by_split(crops)
    assert len(list(tmp_path.glob("data/train-*.parquet"))) == -(-len(loaded["train"]) // 25) > 1
    for name, split in loaded.items():
        for row in split:
            face = {key: value for key, value in faces[row["face_id"]].items() if not LEFT_OUT.search(key)}
            assert is_crop(row.pop("image"), crops, row["face_id"])
            assert row == face | {"split": name}
    streamed = load("parquet", data_files=str(tmp_path / "data/test-*"), split="train", streaming=True)
    assert next(iter(streamed))["image"].size == (192, 192)


@pytest.mark.parametrize("by_card", [True, False])
def test_webdataset_has_them_too(many, crops, faces, tmp_path, by_card):
    export(many, tmp_path, "--as", "webdataset", *SOME)
    loaded = load(tmp_path) if by_card else load("webdataset", data_dir=str(tmp_path))
    assert {name: sorted(split["__key__"]) for name, split in loaded.items()} == ids_by_split(crops)
    unknown = 0
    for sample in (sample for split in loaded.values() for sample in split):
        row, face = sample["json"], faces[sample["__key__"]]
        assert is_crop(sample["jpg"], crops, row["face_id"])
        for name in set(row) - {"split"}:
            if face[name] is None:
                unknown += 1
                assert row[name] in (-1, "")
            elif isinstance(face[name], list):
                assert json.loads(row[name]) == face[name]
            else:
                assert row[name] == pytest.approx(face[name], abs=1e-5)
    assert unknown


def test_a_shard_is_shuffled_pairs_of_jpeg_and_json(many, crops, tmp_path):
    export(many, tmp_path, "--as", "webdataset", *SOME)
    with tarfile.open(tmp_path / "data/train-00000.tar") as shard:
        names, (jpeg, labels) = shard.getnames(), (shard.extractfile(one).read() for one in shard.getmembers()[:2])
    keys = [name.removesuffix(".jpg") for name in names[::2]]
    assert names == [f"{key}.{extension}" for key in keys for extension in ("jpg", "json")]
    assert (len(keys), Image.open(io.BytesIO(jpeg)).format, json.loads(labels)["face_id"]) == (25, "JPEG", keys[0])
    assert keys != [face for face in rows(crops).index if face in keys]


@pytest.mark.parametrize("layout", ["huggingface", "webdataset"])
def test_an_empty_split_is_left_out_and_a_new_export_is_not_taken_for_the_old(odd, tmp_path, layout):
    out = export(odd, tmp_path / "set", "--as", layout, "--test-share", 0)
    assert load(out).num_rows == {"train": 4}
    assert rows(out).loc["hostile-0", ["author", "caption"]].tolist() == [AUTHOR, CAPTION]
    shutil.rmtree(out)
    assert load(export(odd, out, "--as", layout, "--test-share", 0, "--au", 12)).num_rows == {"train": 2}

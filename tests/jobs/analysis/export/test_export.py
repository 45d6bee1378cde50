import shutil
import subprocess
import sys

import pandas as pd
import pytest
from PIL import Image

from emotionet_jobs.cli.demo import PHOTOS
from emotionet_jobs.training.databases import read_labels
from emotionet_udf.recognition.discriminant import UNGRADED
from support import one_process
from support.exports import export, refusal, rows
from support.launch import FROZEN
from support.odd_lake import AUTHOR


def test_crops_come_with_labels_and_credits(odd, tmp_path):
    export(odd, tmp_path, "--au", "1")
    (label,), (credit,) = (pd.read_csv(tmp_path / name).to_dict("records") for name in ("labels.csv", "credits.csv"))
    assert (label["subject"], label["au01"], label["au02"]) == ("hostile", 3, 0)
    assert (credit["image"], credit["author"], credit["licence"]) == (label["image"], f"'{AUTHOR}", "CC BY-NC 2.0")
    (sample,) = read_labels([tmp_path])  # as `emotionet train` does
    assert (sample.subject, sample.hidden) == ("hostile", None)
    assert {au: level for au, level in sample.levels.items() if level} == {1: 3, 4: UNGRADED}
    with Image.open(tmp_path / label["image"]) as crop:
        assert crop.size == (192, 192)


def test_labels_come_back_as_they_left_and_test_no_model(covered, tmp_path):
    export(covered.location, tmp_path, "--test-share", "0.5")
    assert {s.subject: (s.levels, s.hidden, s.looks) for s in read_labels([tmp_path])} == {
        "grin": ({1: 0, 4: 0, 12: 4, 25: 2, 27: UNGRADED}, (), ("happy",)),
        "closed": ({1: 0, 4: 0, 12: 2, 25: 0, 27: 0}, (), ("happy",)),
        "faint": ({1: 1, 4: 0, 12: 1, 25: 0, 27: 0}, (), ("happy",)),
        "fringe": ({12: 3, 25: 3, 27: 0}, ("brows",), ("happy",)),
        "masked": ({1: 0, 4: 3}, ("nose", "mouth", "chin"), ()),
    }
    for protocol in [], ["--model", "shipped"], ["--folds", "2"]:
        assert "made by the model few" in one_process.emotionet("evaluate", tmp_path, *protocol)


def test_openface_columns_are_empty_for_a_hidden_part(covered, tmp_path):
    export(covered.location, tmp_path, "--as", "openface")
    masked = pd.read_csv(tmp_path / "openface.csv", index_col="face_id").loc["masked"].filter(like="AU")
    assert masked.dropna().to_dict() == {"AU01_r": 0.25, "AU04_r": 3.25, "AU01_c": 0, "AU04_c": 1}


@pytest.mark.parametrize("layout", ["crops", "stimuli", "huggingface", "webdataset"])
def test_no_exif_leaves(study, tmp_path, layout):
    exif = Image.Exif()
    exif[0x013B] = "SECRET ARTIST"
    with Image.open(PHOTOS / "collins.jpg") as photo:
        photo.save(tmp_path / "photo.jpg", exif=exif, comment="SECRET COMMENT")
    assert b"SECRET ARTIST" in (tmp_path / "photo.jpg").read_bytes()
    study.do("run", "photo.jpg")
    written = [path.read_bytes() for path in export(study.lake, tmp_path / "set", "--as", layout).rglob("*.*")]
    assert any(b"JFIF" in data or b"PNG\r" in data for data in written)
    assert not any(b"SECRET" in data or b"Exif" in data for data in written)
    assert any(tmp_path.name.encode() in data for data in written) == (layout == "crops")  # nor, to publish, a path


@pytest.mark.parametrize("layout", ["stimuli", "huggingface", "webdataset"])
def test_what_is_published_names_no_participant_or_folder(study, tmp_path, layout):
    study.put(Secret1_Secret2="C")
    (tmp_path / "Secret1/study.csv").write_text("file,participant,condition,licence\nSecret2.jpg,Secret3,Secret4,CC0")
    study.do("run", "Secret1")
    own, published = (rows(export(study.lake, tmp_path / kind, "--as", kind)).to_csv() for kind in ("manifest", layout))
    assert all(f"Secret{number}" in own for number in (1, 2, 3, 4))
    assert "CC0" in published
    assert "Secret" not in published + (tmp_path / layout / "README.md").read_text()


def test_a_split_keeps_an_images_faces_together_whatever_is_exported(many, tmp_path):
    def manifest(name, *options):
        export(many, tmp_path / name, "--as", "manifest", *options)
        assert not any(path.is_dir() for path in (tmp_path / name).iterdir())
        return pd.read_csv(tmp_path / name / "manifest.csv", index_col="face_id")

    every, some, other = manifest("every"), manifest("some", "--au", "12"), manifest("other", "--seed", "1")
    assert every.groupby("image_id")["split"].nunique().max() == 1 < every["image_id"].value_counts().max()
    assert (every["split"] == "test").mean() == pytest.approx(0.2, abs=0.04)
    assert some["split"].equals(every["split"][some.index])
    assert not other["split"].equals(every["split"])


def test_openface_columns_cover_the_aus_that_both_code(odd, tmp_path):
    export(odd, tmp_path, "--as", "openface")
    faces = rows(tmp_path)
    assert faces.loc["smile-0", ["AU12_r", "AU12_c", "AU04_r", "AU04_c"]].tolist() == [3, 1, 0, 0]
    assert faces.loc["hostile-0", "AU04_c"] == 1
    assert not {"AU18_c", "AU24_r", "AU28_r", "AU43_r", "AU45_r"} & set(faces.columns)


# What 0.1.0 wrote of AUs: it had columns for these.
FIRST_AUS = (1, 2, 4, 5, 6, 7, 9, 10, 12, 15, 17, 20, 24, 25, 26, 43)


def test_the_first_releases_files_and_columns_stay(tmp_path):
    lake, levels = shutil.copytree(FROZEN / "lake", tmp_path / "lake"), [f"au{au:02d}" for au in FIRST_AUS]
    credit = ["url", "licence", "licence_url", "author", "page", "caption", "source"]
    openface = [f"AU{au:02d}_{kind}" for au in FIRST_AUS if au not in (24, 43) for kind in "rc"]
    for layout, name, columns in [
        ("crops", "labels.csv", ["image", "subject", "split", "face_id", "emotion", *levels]),
        ("crops", "credits.csv", ["image", *credit]),
        ("manifest", "manifest.csv", ["face_id", "image_id", "x", "aus", "au01_likelihood", "split", *levels, *credit]),
        ("openface", "openface.csv", ["image", "face_id", "image_id", "split", *openface]),
    ]:
        written = pd.read_csv(export(lake, tmp_path / name, "--as", layout) / name)
        assert set(columns) <= set(written.columns)
        assert len(written) == 2


def test_export_overwrites_nothing(odd, tmp_path):
    (tmp_path / "labels.csv").write_text("mine")
    assert "already exists" in refusal(odd, tmp_path)
    assert "already exists" in refusal(odd, tmp_path / "labels.csv")
    assert (tmp_path / "labels.csv").read_text() == "mine"


@pytest.mark.parametrize("layout", ["crops", "stimuli", "huggingface", "webdataset"])
def test_a_failed_export_leaves_nothing(odd, tmp_path, layout):
    lake = shutil.copytree(odd, tmp_path / "lake")
    next(lake.glob("crops/*/*.tar")).unlink()
    (tmp_path / "given").mkdir()
    for name in "new", "given":
        assert "tar is missing" in refusal(lake, tmp_path / name, "--as", layout)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["given", "lake"]
    assert not any((tmp_path / "given").iterdir())


@pytest.mark.parametrize("given", [False, True])
def test_a_killed_export_shows_nothing_and_the_next_clears_it_away(odd, tmp_path, given):
    out = tmp_path / "set"
    if given:
        out.mkdir()
    script = """
import sys
from pathlib import Path
from emotionet_jobs.analysis.export.destination import filling
with filling(Path(sys.argv[1])) as folder:
    (folder / "half.csv").write_text("half")
    print(flush=True)
    input()
"""
    with subprocess.Popen([sys.executable, "-c", script, out], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert "another export is writing" in refusal(odd, out)
        other.kill()
    (left,) = tmp_path.rglob("half.csv")
    assert (left.parents[1].name[0], out.exists()) == (".", given)
    export(odd, out, "--as", "manifest")
    names = {path.name for path in tmp_path.rglob("*")}
    assert names == {"set", "manifest.csv", "README.md", "datasheet.json", "SHA256SUMS"}

import pandas as pd
import pytest
from PIL import Image

from emotionet_jobs.cli.demo import PHOTOS
from emotionet_jobs.training.databases import read_labels
from emotionet_schemas.errors import UserError
from emotionet_udf.recognition.discriminant import UNGRADED
from support.covered_lake import covered_lake
from support.made_up_lake import make_lake
from support.odd_lake import AUTHOR, odd_lake


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    return odd_lake(tmp_path_factory.mktemp("odd")).location


@pytest.fixture(scope="module")
def covered(tmp_path_factory):
    return covered_lake(tmp_path_factory.mktemp("covered") / "lake")


def test_crops_come_with_labels_and_credits(emotionet, odd, tmp_path):
    emotionet("export", "--lake", odd, "--out", tmp_path, "--au", "1")
    (label,), (credit,) = (pd.read_csv(tmp_path / name).to_dict("records") for name in ("labels.csv", "credits.csv"))
    assert (label["subject"], label["au01"], label["au02"]) == ("hostile", 3, 0)
    assert (credit["image"], credit["author"], credit["licence"]) == (label["image"], f"'{AUTHOR}", "CC BY-NC 2.0")
    (sample,) = read_labels([tmp_path])  # as `emotionet train` does
    assert (sample.subject, sample.hidden) == ("hostile", None)
    assert {au: level for au, level in sample.levels.items() if level} == {1: 3, 4: UNGRADED}
    with Image.open(tmp_path / label["image"]) as crop:
        assert crop.size == (192, 192)


def test_labels_come_back_as_they_left_and_test_no_model(emotionet, covered, tmp_path):
    emotionet("export", "--lake", covered.location, "--out", tmp_path, "--test-share", "0.5")
    assert {s.subject: (s.levels, s.hidden, s.looks) for s in read_labels([tmp_path])} == {
        "grin": ({1: 0, 4: 0, 12: 4, 25: 2, 27: UNGRADED}, (), ("happy",)),
        "closed": ({1: 0, 4: 0, 12: 2, 25: 0, 27: 0}, (), ("happy",)),
        "faint": ({1: 1, 4: 0, 12: 1, 25: 0, 27: 0}, (), ("happy",)),
        "fringe": ({12: 3, 25: 3, 27: 0}, ("brows",), ("happy",)),
        "masked": ({1: 0, 4: 3}, ("nose", "mouth", "chin"), ()),
    }
    for protocol in [], ["--model", "shipped"], ["--folds", "2"]:
        with pytest.raises(UserError, match="made by the model few"):
            emotionet("evaluate", tmp_path, *protocol)


def test_openface_columns_are_empty_for_a_hidden_part(emotionet, covered, tmp_path):
    emotionet("export", "--lake", covered.location, "--out", tmp_path, "--as", "openface")
    masked = pd.read_csv(tmp_path / "openface.csv", index_col="face_id").loc["masked"].filter(like="AU")
    assert masked.dropna().to_dict() == {"AU01_r": 0.25, "AU04_r": 3.25, "AU01_c": 0, "AU04_c": 1}


def test_no_exif_leaves(emotionet, tmp_path):
    exif = Image.Exif()
    exif[0x013B] = "SECRET ARTIST"
    with Image.open(PHOTOS / "collins.jpg") as photo:
        photo.save(tmp_path / "photo.jpg", exif=exif, comment="SECRET COMMENT")
    assert b"SECRET ARTIST" in (tmp_path / "photo.jpg").read_bytes()
    emotionet("run", tmp_path / "photo.jpg", "--lake", tmp_path / "lake")
    emotionet("export", "--lake", tmp_path / "lake", "--out", tmp_path / "set")
    written = [path.read_bytes() for path in (tmp_path / "set").rglob("*.*")]
    assert len(written) == 3
    assert not any(b"SECRET" in data or b"Exif" in data for data in written)


def test_a_split_keeps_an_images_faces_together_whatever_is_exported(emotionet, tmp_path):
    lake = make_lake(tmp_path / "lake", faces=1500, batch=2000).location

    def manifest(name, *options):
        emotionet("export", "--lake", lake, "--out", tmp_path / name, "--as", "manifest", *options)
        assert [path.name for path in (tmp_path / name).iterdir()] == ["manifest.csv"]
        return pd.read_csv(tmp_path / name / "manifest.csv", index_col="face_id")

    every, some, other = manifest("every"), manifest("some", "--au", "12"), manifest("other", "--seed", "1")
    assert every.groupby("image_id")["split"].nunique().max() == 1 < every["image_id"].value_counts().max()
    assert (every["split"] == "test").mean() == pytest.approx(0.2, abs=0.04)
    assert some["split"].equals(every["split"][some.index])
    assert not other["split"].equals(every["split"])


def test_openface_columns_cover_the_aus_that_both_code(emotionet, odd, tmp_path):
    emotionet("export", "--lake", odd, "--out", tmp_path, "--as", "openface")
    rows = pd.read_csv(tmp_path / "openface.csv", index_col="face_id")
    assert rows.loc["smile-0", ["AU12_r", "AU12_c", "AU04_r", "AU04_c"]].tolist() == [3, 1, 0, 0]
    assert rows.loc["hostile-0", "AU04_c"] == 1
    assert not {"AU18_c", "AU24_r", "AU28_r", "AU43_r", "AU45_r"} & set(rows.columns)


def test_export_overwrites_nothing(emotionet, odd, tmp_path):
    (tmp_path / "labels.csv").write_text("mine")
    with pytest.raises(UserError, match="already exists"):
        emotionet("export", "--lake", odd, "--out", tmp_path)
    assert (tmp_path / "labels.csv").read_text() == "mine"


def test_a_failed_export_leaves_nothing(emotionet, tmp_path):
    lake = odd_lake(tmp_path / "lake").location
    next((tmp_path / "lake").glob("crops/*/*.tar")).unlink()
    with pytest.raises(UserError, match="tar is missing"):
        emotionet("export", "--lake", lake, "--out", tmp_path / "set")
    assert [path.name for path in tmp_path.iterdir()] == ["lake"]

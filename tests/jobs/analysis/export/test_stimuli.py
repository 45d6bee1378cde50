import shutil

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from emotionet_jobs.analysis.export import stimuli
from emotionet_jobs.cli.demo import PHOTOS
from emotionet_udf.imaging.picture import Picture, Region
from support.exports import export, refusal, rows
from support.launch import FROZEN
from support.pictures import photo


def likeness(stimulus, crop):
    """Return the correlation of the middles of two views of one face."""
    views = (np.asarray(Image.open(path).convert("L").resize((96, 96)), float) for path in (stimulus, crop))
    return np.corrcoef([view[20:76, 20:76].ravel() for view in views])[0, 1]


def pairs(lake, folder):
    cut, crops = (export(lake, folder / layout, "--as", layout) for layout in ("stimuli", "crops"))
    return [(row, cut / row.image, crops / rows(crops).image[face]) for face, row in rows(cut).iterrows()]


def test_a_stimulus_is_the_crops_view_at_the_originals_resolution(study, tmp_path):
    both = Image.new("RGB", (2400, 1300), "white")
    both.paste(ImageOps.fit(photo("collins"), (1200, 1300)).rotate(20, Image.Resampling.BICUBIC))
    both.paste(ImageOps.fit(photo("hopper"), (1200, 1300)), (1200, 0))
    exif = Image.Exif()
    exif[0x0112] = 6  # stored on its side
    both.transpose(Image.Transpose.ROTATE_90).save("photo.jpg", exif=exif)
    study.do("run", "photo.jpg")
    found = pairs(study.lake, tmp_path)
    assert len(found) == 2
    for row, stimulus, crop in found:
        assert Image.open(stimulus).size == (row.side, row.side)
        assert row.side == pytest.approx(1.5 * max(row.width, row.height), rel=0.12)
        assert row.side > 2 * 192
        assert likeness(stimulus, crop) > 0.99


def test_a_level_cut_has_the_very_pixels_and_is_grey_beyond_the_edge():
    pixels = np.random.default_rng(0).integers(256, size=(60, 40_000, 3), dtype=np.uint8)
    cut = stimuli.cut(Picture.of(pixels), Region(39_000, 10, 40))
    assert np.array_equal(cut[10:], pixels[:30, 38_980:39_020])
    assert (cut[:10] == 128).all()


@pytest.mark.parametrize(("profile", "order"), [("swapped", [2, 1, 0]), ("damaged", [0, 1, 2]), ("Lab", [0, 1, 2])])
def test_a_stimulus_has_the_colours_that_a_readable_profile_means(study, tmp_path, profile, order):
    srgb, lab = (ImageCms.ImageCmsProfile(ImageCms.createProfile(name)).tobytes() for name in ("sRGB", "LAB"))
    swapped = srgb.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
    photo("collins").save("plain.png")
    photo("collins").save("tagged.png", icc_profile={"swapped": swapped, "damaged": srgb[:200], "Lab": lab}[profile])
    cuts = []
    for name in ("plain", "tagged"):
        study.lake = tmp_path / f"{name}-lake"
        study.do("run", f"{name}.png")
        (stimulus,) = export(study.lake, tmp_path / name, "--as", "stimuli").glob("stimuli/*")
        cuts.append(np.asarray(Image.open(stimulus), int))
    assert np.abs(cuts[0][..., order] - cuts[1]).max() <= 2


def test_without_originals_only_an_unchanged_file_stands_in(study, tmp_path):
    study.put(a_one="C")
    study.do("run", "a")
    (before,) = export(study.lake, tmp_path / "before", "--as", "stimuli").glob("stimuli/*")
    shutil.rmtree(study.lake / "originals")
    (after,) = export(study.lake, tmp_path / "after", "--as", "stimuli").glob("stimuli/*")
    assert after.read_bytes() == before.read_bytes()
    for spoil in lambda: study.put(a_one="H"), (tmp_path / "a/one.jpg").unlink:
        spoil()
        error = refusal(study.lake, tmp_path / "set", "--as", "stimuli")
        assert ("deleted" in error, "a/one.jpg" in error, (tmp_path / "set").exists()) == (True, True, False)
    assert len(rows(export(study.lake, tmp_path / "set"))) == 1


def test_faces_of_the_first_release_are_cut_by_their_boxes(tmp_path, monkeypatch):
    """That lake's originals are deleted, and were the shipped photos."""
    shipped = {stimuli.image_id(path.read_bytes()): path.read_bytes() for path in PHOTOS.glob("*.jpg")}
    monkeypatch.setattr(stimuli.Stimuli, "_original", lambda _, row: shipped[row["image_id"]])
    found = pairs(shutil.copytree(FROZEN / "lake", tmp_path / "lake"), tmp_path)
    assert [likeness(stimulus, crop) > 0.8 for _, stimulus, crop in found] == [True, True]

import io

import imagehash
import numpy as np
import pytest
from PIL import Image, ImageOps

from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.stages import filter
from emotionet_udf import photos
from emotionet_udf.copies.phash import phash
from emotionet_udf.imaging.decoding import decode
from emotionet_udf.imaging.picture import Picture
from support import copies
from support.answers import ask
from support.verdicts import COLLINS, HOPPER, ROCKET


def ours(image):
    return phash(Picture.of(np.asarray(image)))


@pytest.mark.parametrize("photo", [COLLINS, HOPPER, ROCKET], ids=["collins", "hopper", "rocket"])
def test_it_is_the_library_s_hash_and_often_made_without_it(photo, monkeypatch):
    chance, library, asked = np.random.default_rng(0), imagehash.phash, []
    monkeypatch.setattr(imagehash, "phash", lambda image: asked.append(image) or library(image))
    for _ in range(100):
        left, top, right, bottom = chance.integers(0, 100, 4).tolist()
        size = np.exp(chance.uniform(3, 6.5, 2)).astype(int).tolist()
        image = photo.resize(size, Image.Resampling.NEAREST, (left, top, photo.width - right, photo.height - bottom))
        assert ours(image) == str(library(image))
    assert len(asked) < 70


def test_ties_fall_as_in_the_library():
    symmetric = Image.fromarray(np.hstack([HOPPER, ImageOps.mirror(HOPPER)]))
    for image in (symmetric, Image.new("RGB", (90, 70), "teal")):
        assert ours(image) == str(imagehash.phash(image))


@pytest.mark.parametrize("size", [(1283, 1301), (2601, 1955)])
def test_a_jpeg_that_is_decoded_smaller_has_the_hash_of_its_full_size(size):
    data = copies.jpeg(HOPPER.resize(size))
    assert decode(data).reduction > 1
    assert phash(decode(data)) == str(imagehash.phash(Image.open(io.BytesIO(data))))


def test_expressions_shows_it_and_older_rows_get_it_from_redetect(study, monkeypatch):
    study.put(a_one="C", a_two="H")
    with monkeypatch.context() as earlier:
        earlier.setattr(filter, "_GENERATION", 1)
        earlier.setattr(photos, "phash", lambda _: None)
        study.do("run", "a")
    lake = Lake.open(study.lake)
    assert ask(lake, "SELECT phash FROM expressions") == [(None,), (None,)]
    study.do("run", "--redetect")
    expected = [(str(imagehash.phash(Image.open(path))),) for path in ("a/one.jpg", "a/two.jpg")]
    assert ask(lake, "SELECT phash FROM expressions ORDER BY url") == expected

"""Nothing is said of what cannot be seen."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import ImageDraw, ImageOps

from emotionet_schemas.facs import PARTS, au_column
from emotionet_udf.faces.mesh import pose
from emotionet_udf.photos import examine
from emotionet_udf.recognition.annotation import annotate, tabulate
from emotionet_udf.recognition.model import Model
from emotionet_udf.recognition.scores import score
from emotionet_udf.recognition.visibility import out_of_sight
from support.launch import FROZEN
from support.pictures import encoded, photo

MODEL = Model.load()


def face_of(image):
    (face,) = examine(encoded(image, quality=95)).faces.values()
    return face


def coded(image):
    return annotate(MODEL, [face_of(image).crop]).to_pylist()[0]


def points_of(image):
    face = face_of(image)
    return face.crop.landmarks[:, :2] @ face.to_image[:, :2].T + face.to_image[:, 2]


def nulls(row):
    return {au for au in MODEL.aus if row[f"{au_column(au)}_prob"] is None}


@pytest.mark.parametrize("name", ["collins", "hopper"])
@pytest.mark.parametrize("colour", ["lightblue", "white", "black"])
def test_a_mask_hides_the_mouth_and_makes_no_drawing(name, colour):
    image = photo(name)
    edge = points_of(image)[[195, 116, 93, 58, 136, 176, 152, 400, 365, 288, 323, 345]]
    ImageDraw.Draw(image).polygon(edge.ravel().tolist(), colour)
    row = coded(image)
    assert (row["hidden"], row["emotion"], row["drawing"]) == (["nose", "mouth", "chin"], None, False)
    assert nulls(row) == {*MODEL.aus} - {1, 2, 4, 5, 6, 7, 43}


def test_a_smile_under_sunglasses_is_still_happy():
    image = photo()
    points = points_of(image)
    for outer, inner in points[[[33, 133], [263, 362]]]:
        centre, reach = (outer + inner) / 2, np.linalg.norm(outer - inner) * np.array([1.05, 0.75])
        ImageDraw.Draw(image).ellipse([*centre - reach, *centre + reach], (15, 15, 20))
    row = coded(image)
    assert "eyes" in row["hidden"]
    assert (row["au06"], row["au43"], row["emotion"], 12 in row["aus"]) == (None, None, "happy", True)


def test_a_mouth_beyond_the_pictures_edge_is_hidden_and_a_black_border_hides_nothing():
    image = photo()
    points = points_of(image)
    row = coded(image.crop((0, 0, image.width, points[164, 1])))
    assert (row["hidden"], row["emotion"], row["au12"]) == (["mouth", "chin"], None, None)
    tight = image.crop((*points.min(axis=0) - 4, *points.max(axis=0) + 4))
    assert coded(ImageOps.expand(tight, 60))["hidden"] == []


def test_the_edge_is_known_from_the_outline_whatever_the_pixels_show():
    crop = face_of(photo()).crop
    bottom = crop.landmarks[2, 1]
    cut = replace(crop, outline=np.float32([[0, 0], [192, 0], [192, bottom], [0, bottom]]))
    assert annotate(MODEL, [crop, cut])["hidden"].to_pylist() == [[], ["mouth", "chin"]]


@pytest.mark.parametrize(("yaw", "lost"), [(45, False), (-45, False), (62, True), (-62, True)])
def test_a_head_turned_too_far_has_no_part_in_sight(yaw, lost):
    crop = face_of(photo()).crop
    turn = np.exp(1j * np.radians(yaw - pose(crop.landmarks)[0]))
    turned = (crop.landmarks[:, 0] - 96 + 1j * crop.landmarks[:, 2]) * turn
    landmarks = np.column_stack([turned.real + 96, crop.landmarks[:, 1], turned.imag]).astype(np.float32)
    assert (out_of_sight([replace(crop, landmarks=landmarks)]) >= 0).tolist() == [[lost] * len(PARTS)]


@pytest.mark.parametrize("part", PARTS)
def test_each_column_of_a_hidden_parts_aus_is_null_and_no_other(part):
    scores = score(MODEL, [face_of(photo()).crop])
    hidden = np.where([[name == part for name in PARTS]], 5.0, -5.0)
    (row,) = tabulate(MODEL, replace(scores, log_odds=abs(scores.log_odds), hidden=hidden)).to_pylist()
    assert (row["hidden"], row["aus"]) == ([part], [au for au in MODEL.aus if au not in PARTS[part]])
    for au in MODEL.aus:
        cells = [row[au_column(au) + suffix] for suffix in ("", "_prob", "_likelihood", "_intensity")]
        assert cells.count(None) == (4 if au in PARTS[part] else 0)


def test_a_model_of_the_first_format_does_not_know_what_is_hidden():
    assert annotate(Model.load(FROZEN / "model.npz"), [face_of(photo()).crop])["hidden"].to_pylist() == [None]


@pytest.mark.parametrize("name", ["masked", "mouth_out_of_frame"])
def test_real_covered_mouths_are_null(shared, name):
    (face,) = examine((shared / f"tricky/{name}.jpg").read_bytes()).faces.values()
    (row,) = annotate(MODEL, [face.crop]).to_pylist()
    assert "mouth" in row["hidden"]
    assert (row["au12"], row["emotion"], row["drawing"]) == (None, None, False)

import json
import shutil

import cv2
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

from emotionet_jobs import api
from emotionet_jobs.cli.demo import PHOTOS
from emotionet_jobs.lake import duckdb_views
from emotionet_schemas.errors import UserError
from emotionet_udf.photos import row_schema

COLLINS, HOPPER, ROCKET = (PHOTOS / f"{name}.jpg" for name in ("collins", "hopper", "rocket"))
NUMBERS = [field.name for field in list(row_schema(emotions=True))[3:] if pa.types.is_primitive(field.type)]


def inspect(emotionet, *arguments):
    return json.loads(emotionet("inspect", *arguments, "--format", "json").stdout)


def labels(row):
    return list(row["aus"]), row["emotion"], list(row["emotions"])


def numbers(row):
    return [np.nan if row[name] is None else row[name] for name in NUMBERS]


def test_a_run_inspect_and_every_python_call_agree(emotionet, spark, lake):
    stored = duckdb_views.select(lake, "FROM expressions ORDER BY width").to_pylist()
    images = spark.createDataFrame([(path.read_bytes(),) for path in (COLLINS, HOPPER)], "content binary")
    api.register(spark)
    ways = [
        inspect(emotionet, COLLINS, HOPPER),
        [api.annotate_image(path).iloc[0] for path in (COLLINS, HOPPER)],
        api.annotate_dataframe(images).collect(),
        images.selectExpr("inline(annotate(content))").collect(),
    ]
    for rows in ways:
        for row, expected in zip(rows, stored, strict=True):
            assert labels(row) == labels(expected)
            np.testing.assert_allclose(numbers(row), numbers(expected), rtol=1e-3, atol=1e-3)


def test_a_bad_or_faceless_image_is_a_row_with_a_status(emotionet, photos):
    rows = inspect(emotionet, photos / "joy/broken.jpg", ROCKET, COLLINS)
    assert [row["status"] for row in rows] == ["undecodable", "no_face", "annotated"]
    assert "truncated" in rows[0]["detail"]


def test_no_emotions_shows_none(emotionet):
    (row,) = inspect(emotionet, COLLINS, "--no-emotions")
    assert 12 in row["aus"]
    assert not [name for name in row if "emotion" in name]
    assert "happy" in emotionet("inspect", COLLINS).stdout
    assert "happy" not in emotionet("inspect", COLLINS, "--no-emotions").stdout


def test_the_picture_shows_the_aus(emotionet, tmp_path):
    photo = shutil.copy(COLLINS, tmp_path / r"$\nothing$ 笑.jpg")
    emotionet("inspect", photo, ROCKET, "--picture", tmp_path / "picture.svg")
    picture = (tmp_path / "picture.svg").read_text("utf-8")
    assert all(words in picture for words in ("lip corner puller", "happy", "$\\nothing$"))


def test_what_cannot_be_done_is_refused_with_the_cause(emotionet, tmp_path):
    photo = shutil.copy(COLLINS, tmp_path)
    for arguments, message in [
        ([COLLINS, "--picture", tmp_path / "a.doc"], "end its name in .png"),
        ([COLLINS, "--picture", tmp_path / "nowhere/a.png"], "there is no folder"),
        ([photo, "--picture", photo], "would overwrite"),
        ([ROCKET, "--picture", tmp_path / "a.png"], "no face to draw"),
    ]:
        with pytest.raises(UserError, match=message):
            emotionet("inspect", *arguments)


def test_annotate_image_takes_a_path_bytes_pillow_or_an_array(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    with Image.open(COLLINS) as photo:
        photo.rotate(90).save(tmp_path / "turned.png", exif=exif)
        with Image.open(tmp_path / "turned.png") as turned:
            faces = [
                api.annotate_image(image) for image in (str(COLLINS), COLLINS.read_bytes(), turned, np.array(photo))
            ]
    assert len(faces[0]) == 1
    for other in faces:
        pd.testing.assert_frame_equal(other, faces[0])
    assert api.annotate_image(ROCKET).empty


@pytest.mark.parametrize(
    ("image", "message"),
    [("missing.jpg", "cannot read missing.jpg: No such file"), (b"<html>", "HTML"), (np.zeros((3, 64, 64)), "uint8")],
)
def test_annotate_image_names_what_is_wrong(image, message):
    with pytest.raises(UserError, match=message):
        api.annotate_image(image)


def test_a_dataframe_keeps_its_columns_and_every_image(spark):
    pair = np.hstack([cv2.imread(str(COLLINS))] * 2)
    given = [(2**62 + 1, cv2.imencode(".png", pair)[1].tobytes()), (2, None), (3, b"junk"), (4, ROCKET.read_bytes())]
    images = spark.createDataFrame(given, "width long, jpg binary").coalesce(1)
    with pytest.raises(UserError, match="no binary column 'content'"):
        api.annotate_dataframe(images)
    with pytest.raises(UserError, match="already has width"):
        api.annotate_dataframe(images, "jpg")
    expected = [(2**62 + 1, "annotated", 0), (2**62 + 1, "annotated", 1)]
    expected += [(2, "undecodable", None), (3, "undecodable", None), (4, "no_face", None)]
    rows = api.annotate_dataframe(images, "jpg", prefix="f_").select("width", "f_status", "f_face")
    assert list(map(tuple, rows.collect())) == expected
    api.register(spark, emotions=False)
    rows = images.selectExpr("width AS id", "inline(annotate(jpg))").select("id", "status", "face")
    assert list(map(tuple, rows.collect())) == expected

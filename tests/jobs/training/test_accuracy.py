"""The shipped model's accuracy. The bounds lie a little under the model card's figures, to allow for a sample."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageEnhance, ImageOps

from emotionet_jobs.training.dataset import digest_of, labelled_face
from emotionet_jobs.training.label_files import read_table
from emotionet_jobs.training.labels import TEST
from emotionet_jobs.training.results import MEASURED, Results
from emotionet_jobs.training.scorecard import scorecard
from emotionet_udf.photos import examine
from emotionet_udf.recognition.annotation import annotate
from emotionet_udf.recognition.model import Model
from support.pictures import encoded, photo

MODEL = Model.load()
CHANGES = {
    "none": lambda image: image,
    "mirrored": ImageOps.mirror,
    "grey": lambda image: image.convert("L"),
    "half size": lambda image: image.reduce(2),
    "dim": lambda image: ImageEnhance.Brightness(image).enhance(0.4),
    "rolled": lambda image: image.rotate(15, Image.Resampling.BICUBIC),
    "compressed": lambda image: Image.open(io.BytesIO(encoded(image, quality=30))),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_shipped_photos_keep_their_labels(change):
    crops = [labelled_face(examine(encoded(CHANGES[change](photo(name))))).crop for name in ("collins", "hopper")]
    smile, stern = annotate(MODEL, crops).to_pylist()
    assert {12, 25} <= set(smile["aus"]) <= {6, 12, 25}
    assert (smile["emotion"], smile["basic_emotion"], smile["prototype"]) == ("happy",) * 3
    assert not {6, 12, 25, 26} & set(stern["aus"])
    assert stern["emotion"] == "neutral"
    assert [(row["hidden"], row["drawing"]) for row in (smile, stern)] == [([], False)] * 2


def test_on_a_third_of_the_test_split(shared):
    asked = [sample for sample in read_table(shared / "faces/labels.csv") if sample.split == TEST][::3]
    files = [Path(sample.path).read_bytes() for sample in asked]
    assert not np.isin(np.frombuffer(b"".join(map(digest_of, files)), "<u8"), MODEL.seen).any()
    faces = {at: face for at, data in enumerate(files) if (face := labelled_face(examine(data)))}
    said = annotate(MODEL, [face.crop for face in faces.values()])
    measured = pd.DataFrame(1.0, range(len(faces)), MEASURED)
    card = scorecard(Results(asked, [asked[at] for at in faces], measured, said, MODEL.aus))
    figures = {row["measure"]: row["value"] for row in card["summary"]}
    assert figures["mean F1, paper's AUs"] > 0.79
    assert figures["mean MAE, paper's AUs"] < 0.16
    assert figures["faces at rest given no AU"] > 0.65
    assert figures["basic_emotion equals the stronger look"] > 0.77
    assert figures["faces with nothing hidden that lose a part"] < 0.05
    assert min(row["recall"] for row in card["hidden"] if row["part"] in ("eyes", "mouth")) > 0.85
    assert [row["called_drawing"] <= 2 for row in card["drawings"] if row["label"] == "photo"] == [True]


def test_drawings_of_the_test_split_are_caught(shared):
    asked = [one for one in read_table(shared / "faces/labels.csv") if one.split == TEST and one.photo is False]
    faces = [face for one in asked if (face := labelled_face(examine(Path(one.path).read_bytes())))]
    assert np.mean(annotate(MODEL, [face.crop for face in faces])["drawing"].to_pylist()) >= 0.62

import io
import json
import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest

from emotionet_schemas.coding import EMOTION_COLUMNS, coding
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import PAPER_AUS, au_column
from emotionet_udf.faces.detection import read_faces
from emotionet_udf.faces.face import Crop
from emotionet_udf.recognition.annotation import annotate
from emotionet_udf.recognition.model import SHIPPED, Model
from support.launch import FROZEN


@pytest.fixture(scope="module")
def model():
    return Model.load()


@pytest.fixture(scope="module")
def crops():
    """A smile and a stern face, then copies whose landmarks are bent into other expressions."""
    photos = files("emotionet_jobs") / "photos"
    real = [read_faces((photos / name).read_bytes())[1][0].crop for name in ("collins.jpg", "hopper.jpg")]
    random = np.random.default_rng(0)

    def bent(crop):
        waves = np.sin(crop.landmarks @ random.normal(0, 0.04, (3, 3)) + random.uniform(0, 6, 3))
        return Crop(crop.jpeg, (crop.landmarks + 4 * waves).astype(np.float32), crop.maps)

    return real + [bent(crop) for _ in range(70) for crop in real]


def altered(model, **changes):
    archive = io.BytesIO()
    np.savez(archive, **dict(np.load(io.BytesIO(model.to_bytes()))) | changes)
    return archive.getvalue()


def test_the_shipped_model_tells_a_smile_from_a_stern_face(model, crops):
    smile, stern = annotate(model, crops[:2]).to_pylist()
    assert (smile["emotion"], smile["drawing"], stern["drawing"]) == ("happy", False, False)
    assert smile["au12"] >= 2
    assert not {12, 25} & set(stern["aus"])
    assert set(model.aus) > set(PAPER_AUS)
    assert SHIPPED.stat().st_size < 20e6


def test_presence_intensity_probability_and_likelihood_agree(model, crops):
    rows = annotate(model, crops).to_pylist()
    assert len({tuple(row["aus"]) for row in rows}) > 4
    for row in rows:
        for au, name in zip(model.aus, map(au_column, model.aus), strict=True):
            present = au in row["aus"]
            assert (row[name] > 0, row[f"{name}_prob"] >= 0.5, row[f"{name}_likelihood"] is not None) == (present,) * 3


def test_results_do_not_depend_on_the_batch(model, crops):
    together = annotate(model, crops).to_pylist()
    backwards = annotate(model, crops[::-1]).to_pylist()[::-1]
    alone = [annotate(model, [crop]).to_pylist()[0] for crop in crops[:20]]
    for row, expected in zip(backwards + alone, together + together[:20], strict=True):
        assert all(value == expected[name] or abs(value / expected[name] - 1) < 1e-6 for name, value in row.items())


def test_an_empty_batch_and_no_emotions_keep_the_schema(model, crops):
    assert annotate(model, []).equals(coding().empty_table())
    (row,) = annotate(model, crops[:1], emotions=False).to_pylist()
    assert row == annotate(model, crops[:1]).to_pylist()[0] | dict.fromkeys(EMOTION_COLUMNS)


def test_a_model_of_the_first_format_still_says_the_same():
    crop = Crop.from_bytes((FROZEN / "collins.crop").read_bytes())
    (row,) = annotate(Model.load(FROZEN / "model.npz"), [crop]).to_pylist()
    assert {name: value for name, value in row.items() if value is not None} == {
        "aus": [12, 25],
        "au12": 4,
        "au25": 3,
        "au26": 0,
        "au12_prob": pytest.approx(0.994, abs=0.002),
        "au25_prob": pytest.approx(0.998, abs=0.002),
        "au26_prob": pytest.approx(0.012, abs=0.002),
        "au12_likelihood": pytest.approx(303.19, rel=0.02),
        "au25_likelihood": pytest.approx(166.37, rel=0.02),
        "au12_intensity": pytest.approx(3.98, abs=0.01),
        "au25_intensity": pytest.approx(2.99, abs=0.01),
        "au26_intensity": pytest.approx(0.02, abs=0.03),
        "prototype": "happy",
        "emotion": "happy",
        "emotion_prob": pytest.approx(0.994, abs=0.002),
        "emotions": ["happy"],
        "drawing": False,
    }


def test_a_newer_format_asks_for_an_upgrade(model):
    header = np.frombuffer(json.dumps({"version": 3}).encode(), np.uint8)
    with pytest.raises(UserError, match="newer emotionet"):
        Model.from_bytes(altered(model, header=header))


@pytest.mark.parametrize(
    "changes",
    [
        {"seen": np.array([print], object)},
        {"aus/centres": np.zeros((3, 3))},
        {"aus/discriminants/0/bias": np.nan},
        {"header": np.frombuffer(b"[]", np.uint8)},
    ],
)
def test_pickles_and_arrays_that_do_not_fit_are_refused(model, changes):
    with pytest.raises(UserError, match="damaged"):
        Model.from_bytes(altered(model, **changes))


def test_a_damaged_file_is_refused_or_unharmed(crops):
    data, random = (FROZEN / "model.npz").read_bytes(), np.random.default_rng(0)
    expected, refused = annotate(Model.from_bytes(data), crops[:1]), 0
    for at in [*random.integers(0, len(data), 40), *random.integers(len(data) - 4000, len(data), 80)]:
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ random.integers(1, 256)]) + data[at + 1 :]):
            try:
                assert annotate(Model.from_bytes(damaged), crops[:1]).equals(expected)
            except UserError:
                refused += 1
    assert refused > 150


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"nothing\.npz: No such file"):
        Model.load(tmp_path / "nothing.npz")


def test_annotating_imports_no_training_library():
    code = "import sys, emotionet_udf.photos as p; p.Model.load(); print({'sklearn', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"

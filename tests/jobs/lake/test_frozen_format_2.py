"""tests/frozen/2 is a model and a lake in format 2. Every later release must open them as they are.

The model was fitted to tilted and painted crops of the shipped photos, beside a tiny random network. It was then
adapted, which added AU 27 and a correction. The lake has a list, a study with a video, a forget and a review.
"""

import shutil

import pytest

from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import PackReader
from emotionet_jobs.lake.spark_views import register_views
from emotionet_udf.faces.face import Crop
from emotionet_udf.recognition.model import Model
from emotionet_udf.recognition.scores import score
from support.answers import ask
from support.coded_lake import faces
from support.crashes import assert_same, views
from support.launch import FROZEN

COLLINS, HOPPER = "d7cd0df2f7a780d06eb2c4ba2d6e2fae", "0e7119c2678e161b67e1fa4f7498b372"


@pytest.fixture
def frozen(tmp_path):
    return Lake.open(shutil.copytree(FROZEN / "2/lake", tmp_path / "lake"))


def test_its_model_still_says_the_same(frozen):
    model = Model.load(FROZEN / "2/model.npz")
    with PackReader(frozen) as packs:
        scores = score(model, [Crop.from_bytes(packs.read(faces(frozen, "annotations")[f"{COLLINS}-0"]))])
    assert (model.id, model.aus, model.looks) == ("f0b5fbebbda2", (12, 25, 27), ("neutral", "happy"))
    assert [*scores.log_odds[0], *scores.looks[0]] == pytest.approx([4.554, 4.478, 8.376, -3.827, 4.538], abs=0.03)
    assert scores.hidden[0].tolist() == pytest.approx([-5.069, -3.307, -4.950, -4.723, -5.284], abs=0.03)
    assert scores.grades[0, ::2].tolist() == pytest.approx([3.416, 2], abs=0.01) and scores.drawing[0, 0] < -4


def test_it_is_whole_and_a_run_changes_no_row(study, frozen):
    before = views(frozen)
    study.do("check")
    study.do("run")
    assert_same(views(frozen), before)


def test_both_engines_read_its_faces_reviews_and_video(spark, frozen):
    register_views(spark, frozen)
    answers = {
        "SELECT face_id, aus, au27, hidden, emotion, author, participant, reviewed FROM expressions ORDER BY 1": [
            (f"{HOPPER}-0", [4], 0, ["chin"], None, "United States Navy", "P02", True),
            (f"{COLLINS}-0", [12, 25, 27], 2, [], "happy", "NASA", None, False),
        ],
        "SELECT status, count(*) FROM outcomes GROUP BY 1 ORDER BY 1": [
            ("annotated", 3),
            ("duplicate", 1),
            ("forgotten", 1),
        ],
        "SELECT frame, aus, au12, participant FROM frames ORDER BY 1": [(n, [12, 25, 27], 3, "P01") for n in range(6)],
        "SELECT au, onset_frame, offset_frame FROM episodes ORDER BY 1": [(12, 0, 5), (25, 0, 5), (27, 0, 5)],
    }
    for query, rows in answers.items():
        assert ask(frozen, query) == list(map(tuple, spark.sql(query).collect())) == rows


def test_its_crops_and_model_give_its_labels_again(study, frozen):
    before = faces(frozen, "model_annotations")
    shutil.rmtree(frozen.storage.path("annotations"))
    study.do("annotate")
    after = faces(frozen, "model_annotations")
    assert len(before) == len(after) == 2
    for face_id, face in before.items():
        close = {name: pytest.approx(n, rel=0.02, abs=0.01) for name, n in face.items() if isinstance(n, float)}
        assert after[face_id] == face | close


def test_a_new_run_meets_its_fingerprints_and_tombstones(study, frozen):
    study.put(more_smaller="h", more_rocket="R")
    study.do("run", "more")
    assert ask(frozen, "SELECT status, duplicate_of FROM outcomes WHERE url LIKE '%/more/%' ORDER BY 1") == [
        ("duplicate", HOPPER),
        ("forgotten", None),
    ]

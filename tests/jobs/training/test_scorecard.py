import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from emotionet_jobs.training.labels import Sample
from emotionet_jobs.training.results import Results
from emotionet_jobs.training.scorecard import as_text, roc_curves, scorecard
from emotionet_schemas.coding import coding
from emotionet_udf.learning.bootstrap import Bootstrap, interval


def face(label, said, prob=None, subject=None, told=None, **labels):
    """One face: its AU 12 by the labels and by the model, what else the model `told`, and its other labels."""
    prob = prob or (None if said is None else 0.9 if said else 0.1)
    sample = Sample("a.jpg", subject, "d", {} if label is None else {12: label}, **labels)
    return sample, {"au12": said, "au12_prob": prob, "hidden": []} | (told or {})


def results(faces):
    samples = [sample._replace(subject=sample.subject or str(n)) for n, (sample, _) in enumerate(faces)]
    measured = pd.DataFrame({"yaw": np.linspace(-40, 0, len(faces)), "size": 100, "lightness": 60})
    return Results(samples, samples, measured, pa.Table.from_pylist([said for _, said in faces], coding()), [12])


def picked(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


def test_a_null_is_a_miss_or_earns_nothing():
    card = scorecard(results([face(2, 2), face(2, None), face(0, None), face(0, 0), face(0, 1), face(None, 3)]))
    assert picked(card["aus"], "faces", "withheld", "recall", "precision", "mae", "false_presence") == [
        (5, 2, 0.5, 0.5, 3 / 4, 0.3333)
    ]
    assert picked(card["summary"], "measure", "value") == [
        ("mean F1, paper's AUs", 0.5),
        ("mean F1, all AUs", 0.5),
        ("mean MAE, paper's AUs", 0.75),
        ("faces at rest given no AU", 0.5),
        ("labelled AUs left null", 0.4),
    ]


def test_more_frames_of_the_same_people_do_not_narrow_the_interval():
    people = [face(2, 2 * (n % 3 > 0), subject=f"s{n}") for n in range(12)]
    strangers = [face(2, 2 * (n % 3 > 0)) for n in range(600)]
    few, frames, many = (scorecard(results(faces))["aus"][0] for faces in (people, people * 50, strangers))
    assert picked([few], "f1", "f1_low", "f1_high") == picked([frames], "f1", "f1_low", "f1_high")
    assert few["f1_low"] < 0.65 < 0.75 < many["f1_low"] < many["f1"] == 0.8 < many["f1_high"] < 0.85
    assert scorecard(results(people[:4] * 50))["aus"][0]["f1_low"] is None


@pytest.mark.parametrize("subjects", [100, 5000])
def test_the_interval_of_a_share_is_the_textbooks(subjects):
    hits = np.arange(subjects) % 2
    low, high = interval(Bootstrap(list(map(str, range(subjects)))).ratio(hits, np.ones(subjects)))
    assert (high - low) / 2 == pytest.approx(1.96 * 0.5 / subjects**0.5, rel=0.12)


def test_a_paired_comparison_sees_a_gain_that_separate_intervals_hide():
    better, worse = (results([face(2, 2 * (n < found)) for n in range(200)]) for found in (108, 100))
    row = scorecard(better, worse)["comparison"][0]
    assert scorecard(better)["aus"][0]["f1_low"] < row["second"] < row["first"]
    assert 0 < row["difference_low"] < row["difference"] == 0.0346
    assert picked(scorecard(worse, worse)["comparison"][:1], "difference", "difference_low") == [(0, None)]


def test_errors_are_grouped_by_any_column():
    faces = [
        face(0, n // 15, columns={"age": "3-9" if n < 10 else "10-19", "years": str(n), "lab": "ab"[n % 2]})
        for n in range(20)
    ]
    rows = scorecard(results(faces), by=["years", "age+lab"])["groups"]
    assert picked([row for row in rows if row["by"] in ("age", "years")], "group", "false_presence", "no_au") == [
        ("3-9", 0, 1),
        ("10-19", 0.5, 0.5),
        *[(f"{n} to {n + 4}", n // 15, 1 - n // 15) for n in range(0, 20, 5)],
    ]
    assert picked(rows[-1:], "group", "faces", "false_presence") == [("10-19 + b", 5, 0.6)]
    assert picked([row for row in rows if row["by"] == "yaw"], "faces") == [(8,), (7,), (5,)]


def test_a_groups_gap_is_to_the_faces_that_have_the_column():
    faces = [face(2, 2 * (n < 5), columns={"lab": "a"}) for n in range(10)] + [face(2, 2, columns={"lab": "b"})] * 10
    rows = scorecard(results(faces + [face(2, 0)] * 50))["groups"][-2:]
    assert [row["gap"] for row in rows] == pytest.approx([2 / 3 - 6 / 7, 1 - 6 / 7], abs=1e-4)


def test_emotions_are_judged_on_whole_faces_and_a_null_is_a_miss():
    def judged(looks, basic, emotion=None, **labels):
        told = {"basic_emotion": basic, "emotion": emotion, "neutral_prob": 0.1}
        return face(0, 0, told=told, looks=looks, tag="anger", **labels)

    faces = [
        judged(("angry",), "angry", "angry"),
        judged(("angry",), "angry", "angrily disgusted"),
        judged(("angry",), None),
        judged(("angry", "sad"), "sad"),
        judged(("sad",), "sad", "sad"),
        judged(("other",), "sad"),
        judged(("happy",), "sad", hidden=("mouth",)),
    ]
    card = scorecard(results(faces))
    assert picked(card["confusion"], "looks", "angry", "sad", "null", "recall", "precision") == [
        ("sad", 0, 1, 0, 1, 0.5),
        ("angry", 2, 1, 1, 0.5, 1),
    ]
    assert picked(card["looks"], "looks", "faces", "recall") == [("sad", 1, 1), ("angry", 3, 0.3333)]
    assert picked(card["summary"][-2:], "value") == [(0.6,), (0.8,)]
    assert picked(card["tags"], "faces", "basic_agrees", "looks_agrees") == [(7, 2, 4)]
    assert "angrily disgusted 33%" in "".join(as_text(card))


def test_hidden_parts_have_a_recall_and_false_alarms():
    masked = {"hidden": ["mouth"]}
    faces = [face(None, None, told=masked, hidden=("mouth",)), face(None, 0, hidden=("mouth",))]
    faces += [face(0, None, told=masked, hidden=()), *[face(0, 0, hidden=())] * 3, face(0, None, told=masked)]
    card = scorecard(results(faces))
    assert picked(card["hidden"][3:4], "part", "hidden", "recall", "seen", "false_alarms") == [
        ("mouth", 2, 0.5, 4, 0.25)
    ]
    assert picked(card["summary"][-1:], "measure", "value") == [("faces with nothing hidden that lose a part", 0.25)]


def test_the_plot_draws_the_curve_and_where_the_model_decides():
    (axes,) = roc_curves(results([face(1, 1, 0.9), face(0, 1, 0.8), face(1, 0, 0.4), face(0, 0, 0.1)])).axes
    _, curve, dot = (line.get_xydata().tolist() for line in axes.lines)
    assert (curve, dot) == ([[0, 0], [0, 0.5], [0.5, 0.5], [0.5, 1], [1, 1]], [[0.5, 0.5]])
    assert (axes.get_title(), axes.texts[0].get_text()) == ("AU 12, lip corner puller", "AUC 0.75\nF1 0.50")

import json
from collections import Counter

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from emotionet_jobs.cli.demo import PHOTOS
from emotionet_jobs.training import evaluation
from emotionet_jobs.training.dataset import Faces, in_files
from emotionet_jobs.training.label_files import read_table
from emotionet_jobs.training.labels import Sample
from emotionet_schemas.errors import UserError
from emotionet_udf.faces.detection import read_faces
from emotionet_udf.learning.fitting import subject_folds
from emotionet_udf.recognition.annotation import annotate
from emotionet_udf.recognition.model import Model


@pytest.fixture(scope="module")
def crops():
    """A stern face and a smile."""
    return [read_faces((PHOTOS / name).read_bytes())[1][0].crop for name in ("hopper.jpg", "collins.jpg")]


@pytest.fixture(scope="module")
def labels(crops, tmp_path_factory):
    """Twelve made-up subjects with both faces, in two databases. AU 12 is graded, AU 25 not, and AU 4 never shown."""
    root, random = tmp_path_factory.mktemp("labels"), np.random.default_rng(0)
    lines = ["image,subject,database,split,tag,au04,au12,au25"]
    for subject in range(12):
        for smiles, crop in enumerate(crops):
            image = Image.fromarray(crop.rgb()).rotate(random.uniform(-12, 12), Image.Resampling.BICUBIC)
            image.save(root / f"{subject}-{smiles}.jpg")
            place = f"{'ab'[subject % 2]},{'test' if subject > 8 else 'train'},{['stern', 'smile'][smiles]}"
            lines.append(f"{subject}-{smiles}.jpg,{subject},{place},0,{3 * smiles},{smiles if subject else ''}")
    lines += [
        "missing.jpg,0,a,train,,0,0,0",
        "labels.csv,0,a,train,,0,0,0",
        f"{PHOTOS / 'rocket.jpg'},0,a,train,,0,0,0",
    ]
    (root / "labels.csv").write_text("\n".join(lines))
    return root / "labels.csv"


@pytest.fixture(scope="module")
def trained(emotionet, labels):
    path = labels.with_name("model.npz")
    return path, emotionet("train", labels, "--out", path)


def test_a_model_says_only_what_its_labels_taught_it(trained, crops):
    model = Model.load(trained[0])
    names = ["aus", "au04", "au04_prob", "au12", "au25", "emotion", "drawing"]
    assert [list(row.values()) for row in annotate(model, crops).select(names).to_pylist()] == [
        [[], None, None, 0, 0, None, False],
        [[12, 25], None, None, 3, None, "happy", False],
    ]
    assert model.id in trained[1].stdout
    assert len(np.setdiff1d(model.seen, model.network.seen)) == 18


def test_training_says_what_it_left_out(trained):
    for words in ("6 images of the test split", "18 of 21", "no such file", "known image format", "no face"):
        assert words in trained[1].stderr


def test_the_same_labels_give_the_same_model(emotionet, labels, trained, tmp_path):
    emotionet("train", labels, "--out", tmp_path / "again", "--split", "train")
    assert (tmp_path / "again").read_bytes() == trained[0].read_bytes()


def test_a_model_is_not_scored_on_its_training_images(emotionet, labels, trained):
    card = json.loads(emotionet("evaluate", labels, "--model", trained[0], "--split", "all", "--format", "json").stdout)
    assert [(row["au"], row["faces"], row["f1"], row["mae"]) for row in card["aus"]] == [
        (12, 6, 1, 0),
        (25, 6, 1, None),
    ]
    with pytest.raises(UserError, match="trained on all of these"):
        emotionet("evaluate", labels, "--model", trained[0], "--split", "train")


def test_folds_score_each_face_once_and_plot_roc_curves(emotionet, labels, tmp_path):
    card = json.loads(
        emotionet("evaluate", labels, "--folds", 3, "--format", "json", "--roc", tmp_path / "r.png").stdout
    )
    assert (card["images"], card["faces"], card["means"][0]["f1"]) == (27, 24, 1)
    assert {row["tag"]: row["emotions"] for row in card["tags"]} == {"smile": {"happy": 1}, "stern": {}}
    assert Image.open(tmp_path / "r.png").size == (1210, 341)


def test_two_models_are_compared_on_the_faces_that_neither_has_seen(emotionet, labels, trained, tmp_path):
    both = "--model", trained[0], "--model", "shipped"
    result = emotionet("evaluate", labels, *both, "--split", "all", "--format", "json", "--faces", tmp_path / "f.csv")
    rows = {row["measure"]: row for row in json.loads(result.stdout)["comparison"]}
    assert [rows["F1, AU 12"][key] for key in ("first", "second", "difference")] == [1, 1, 0]
    faces = pd.read_csv(tmp_path / "f.csv")
    assert faces["subject"].tolist() == [9, 9, 10, 10, 11, 11]
    assert faces["au12"].tolist() == faces["label_au12"].tolist() == [0, 3] * 3


def test_pooled_models_score_each_face_by_one_that_has_not_seen_it(spark, labels, trained):
    (results,) = evaluation.try_models(spark, [Model.load(trained[0]), Model.load()], read_table(labels), pool=True)
    assert len({sample.path for sample in results.samples}) == len(results.samples) == 24
    knows_au_4 = np.isfinite(results.column("au04_prob").astype(float))
    assert knows_au_4.tolist() == [sample.split == "train" for sample in results.samples]


def test_one_face_is_no_test(spark, labels, trained):
    samples = read_table(labels)
    with pytest.raises(UserError, match="trained on all but 1 of these 19 faces"):
        evaluation.try_models(spark, [Model.load(trained[0])], samples[:19], pool=False)
    with pytest.raises(UserError, match="only 1 of the 4 test images gave a face"):
        evaluation.try_models(spark, [Model.load(trained[0])], samples[-4:], pool=False)


def test_the_papers_features_and_rule_take_the_same_path(emotionet, labels):
    result = emotionet("evaluate", labels, "--features", "paper", "--rule", "nearest-mean")
    assert "Gabor bank" in result.stderr
    assert ["12", "6", "3", "1.000"] in [line.split()[:4] for line in result.stdout.splitlines()]


def test_a_videos_frames_meet_their_own_labels(spark, crops, tmp_path):
    smiles = np.random.default_rng(0).integers(0, 2, 40).tolist()
    video = cv2.VideoWriter(str(tmp_path / "v.avi"), cv2.VideoWriter.fourcc(*"XVID"), 20, (192, 192))
    for smile in smiles:
        video.write(crops[smile].rgb()[:, :, ::-1].copy())
    video.release()
    frames = [*range(5), *range(17, 45)]
    samples = [Sample(str(tmp_path / "v.avi"), "s", "d", {}, frame) for frame in frames]
    faces = Faces(in_files(spark), samples, None, augment=False)
    said = annotate(Model.load(), faces.crops(np.arange(len(faces.table))))
    assert [25 in aus for aus in said["aus"].to_pylist()] == [smiles[frame] for frame in frames if frame < 40]


def test_no_subject_is_on_both_sides():
    samples = [Sample("", subject, database, {}) for subject, database in ["ax", "ay", "bx", "cy", "cy", "dy"]]
    first, _ = evaluation.by_database(samples)
    assert evaluation.apart_from(samples, first).tolist() == [False, False, False, True, True, True]
    rounds = evaluation.by_subject(samples, 2)
    assert (np.sum(rounds, axis=0) == 1).all()
    assert all((evaluation.apart_from(samples, tested) == ~tested).all() for tested in rounds)
    assert Counter(subject_folds(["alone"] * 6, 3).tolist()) == {0: 2, 1: 2, 2: 2}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "--out", "nowhere/model"], "cannot write"),
        (["train", "--out", "labels.csv"], "overwrite the labels"),
        (["train", "--out", "model", "--split", "dev"], "the labels have test, train"),
        (["train", "--out", "model", "--split", "test"], "too few labels"),
        (["evaluate", "--folds", "13"], "13 folds need 13 subjects"),
        (["evaluate", "--folds", "2", "--by-database"], "choose one"),
        (["evaluate", "--by", "database+age"], "--by age: the labels have no such column"),
        (["evaluate", "--faces", "labels.csv"], "overwrite the labels"),
        (["evaluate", "--pool"], "twice or more with --pool"),
        (["evaluate", "--model", "labels.csv"], "not a file from `emotionet train`"),
    ],
)
def test_a_mistake_is_named(emotionet, labels, monkeypatch, arguments, cause):
    monkeypatch.chdir(labels.parent)
    with pytest.raises(UserError, match=cause):
        emotionet(*arguments, labels)


def test_the_shipped_screen_knows_a_drawing(shared):
    samples = read_table(shared / "faces/labels.csv")
    for photo, low, high in ((False, 0.7, 1), (True, 0, 0.02)):
        paths = [sample.path for sample in samples if sample.photo is photo and sample.database == "web"][:60]
        crops = [face.crop for path in paths for face in read_faces((shared / path).read_bytes())[1][:1]]
        assert low <= np.mean(annotate(Model.load(), crops)["drawing"].to_pylist()) <= high

"""`train --from` and `train --lake`, with no JVM."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from emotionet_jobs import api
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.training.dataset import labelled_face
from emotionet_jobs.training.reviewed import Reviewed
from emotionet_jobs.training.trainer import label_levels
from emotionet_schemas.facs import au_column
from emotionet_udf.photos import examine
from emotionet_udf.recognition.annotation import annotate
from emotionet_udf.recognition.discriminant import UNCODED, UNGRADED
from emotionet_udf.recognition.model import SHIPPED, Model
from support.coded_lake import SMILE, STERN, faces
from support.launch import FROZEN
from support.one_process import emotionet
from support.traces import PHOTOS

BASES = pytest.mark.parametrize("base", [SHIPPED, FROZEN / "model.npz"], ids=["shipped", "format 1"])


def crop_of(data):
    return labelled_face(examine(data)).crop


@pytest.fixture(scope="module")
def crops():
    """A smile, a smaller copy of it, and a stern face."""
    return [crop_of(PHOTOS[name]) for name in "CcH"]


@pytest.fixture(scope="module")
def poses(crops, tmp_path_factory):
    """Eight tilts of the smile and of the stern face."""
    root = tmp_path_factory.mktemp("poses")
    for n in range(8):
        for name, crop in (("smile", crops[0]), ("stern", crops[2])):
            Image.fromarray(crop.rgb()).rotate(3 * n - 12, Image.Resampling.BICUBIC).save(root / f"{name}{n}.jpg")
    return root


def adapted(base, *lines, out="model.npz"):
    Path("labels.csv").write_text("\n".join(lines))
    assert emotionet("train", "labels.csv", "--from", base, "--out", out) is None
    return Model.load(Path(out))


def said(model, crops, *names):
    return [list(row.values()) for row in annotate(model, crops).select(names).to_pylist()]


def review(study, *lines):
    (study.root / "codes.csv").write_text("\n".join(["face_id,coder,verdict,audit,facs,hidden,emotion", *lines]))
    study.do("review", "codes.csv")


def taught(lake):
    samples = Reviewed(lake).samples
    labels, levels = label_levels(samples)
    rows = (dict(zip(labels, row, strict=True)) for row in levels.tolist())
    return {one.path: {k: n for k, n in row.items() if n != UNCODED} for one, row in zip(samples, rows, strict=True)}


@BASES
def test_a_correction_mends_its_face_and_its_copy_and_keeps_what_it_does_not_speak_of(study, crops, base):
    study.put(a_smile="C")
    before, model = Model.load(base), adapted(base, "image,au12,au26", "a/smile.jpg,0,E")
    assert (model.aus, model.looks, model.parts) == (before.aus, before.looks, before.parts)
    assert said(before, crops[:1], "au12") != [[0]] and said(model, crops[:1], "au12", "au26") == [[0, 5]]
    assert said(model, crops[1:2], "au12_prob") < said(before, crops[1:2], "au12_prob")
    assert said(model, crops, "au25", "au25_prob") == said(before, crops, "au25", "au25_prob")
    assert said(model, crops[2:], "aus", "emotion") == said(before, crops[2:], "aus", "emotion")
    assert len(np.setdiff1d(model.seen, before.seen)) == 1


def test_looks_hidden_parts_and_drawings_are_mended_and_a_second_round_keeps_the_first(study, crops):
    study.put(a_smile="C", a_stern="H")
    first = adapted("shipped", "image,au04,looks,hidden", "a/smile.jpg,0,sad+happy,nose", out="first.npz")
    second = adapted("first.npz", "image,au04,photo", "a/stern.jpg,,0")
    for model, drawing in ((first, False), (second, True)):
        assert said(model, crops[:1], "basic_emotion", "hidden", "au09") == [["sad", ["nose"], None]]
        assert said(model, crops[::2], "drawing") == [[False], [drawing]]
    assert adapted("first.npz", "image,au04,photo", "a/stern.jpg,,0", out="again.npz").id == second.id


@BASES
def test_an_au_that_the_base_lacks_is_learnt_beside_the_others(study, crops, poses, base, capsys):
    lines = [f"{poses}/smile{n}.jpg,0,{3 * (n < 2)},happy\n{poses}/stern{n}.jpg,C,0,angry" for n in range(8)]
    before, model = Model.load(base), adapted(base, "image,au22,au27,looks", *lines)
    assert set(model.aus) == {*before.aus, 22} and model.looks == before.looks
    assert said(model, crops, "au22") == [[0], [0], [3]]
    columns = [f"{au_column(au)}_prob" for au in before.aus]
    assert said(model, crops, *columns) == said(before, crops, *columns)
    remarks = capsys.readouterr().err
    assert "with and without each: AU 27" in remarks and ("still follow Table 1" in remarks) == (not before.looks)


def test_an_emotion_that_the_base_lacks_is_learnt(study, crops, poses):
    rows = [f"{poses}/smile{n}.jpg,C,{{0}}\n{poses}/stern{n}.jpg,0,{{1}}" for n in range(8)]
    (study.root / "first.csv").write_text("\n".join(["image,au12,looks", *rows]).format("happy", "neutral"))
    assert emotionet("train", "first.csv", "--network", "none", "--out", "base.npz") is None
    model = adapted("base.npz", "image,au12,looks", "\n".join(rows).format("happy", "angry"))
    assert model.looks == ("neutral", "happy", "angry")
    assert said(model, crops[::2], "basic_emotion") == [["happy"], ["angry"]]


def test_an_adaptation_is_cross_validated(study, poses, capsys):
    rows = [f"{poses}/smile{n}.jpg,{n},C\n{poses}/stern{n}.jpg,{n},0" for n in range(8)]
    (study.root / "labels.csv").write_text("\n".join(["image,subject,au12", *rows]))
    assert emotionet("evaluate", "labels.csv", "--from", "shipped", "--folds", 2, "--format", "json") is None
    card = json.loads(capsys.readouterr().out)
    assert "adapted" in card["protocol"] and [(row["au"], row["faces"], row["f1"]) for row in card["aus"]] == [
        (12, 16, 1)
    ]


def test_from_a_review_to_a_model_that_agrees_with_it(study, coded):
    before = faces(coded, "model_annotations")
    review(study, f"{SMILE},ann,accept,,4B+15C,,sad")
    study.do("train", "--from", "shipped", "--out", "mine.npz")
    assert api.train(lake=study.lake, base="shipped", out="same.npz") == Model.load(Path("mine.npz")).id
    study.do("annotate", "--model", "mine.npz")
    after = faces(coded, "model_annotations")
    assert [after[SMILE][name] for name in ("aus", "au04", "au15", "emotion")] == [[4, 15], 2, 3, "sad"]
    assert after[STERN]["model_id"] != before[STERN]["model_id"] and 15 not in after[STERN]["aus"]
    # The model now repeats its coder, which an audit must not count in its favour.
    assert "in no face of this lake that it was not trained on" in study.error("audit", 15, "--sample")


def test_an_accepted_face_teaches_what_is_shown_and_nothing_of_a_hidden_part(study, coded):
    review(study, f"{SMILE},ann,accept,,12E,,", f"{SMILE},bo,accept,,4B+15,eyes,sadly angry", f"{SMILE},cy,no,4")
    (labels,) = taught(coded).values()
    wanted = {"au04": 2, "au15": UNGRADED, "au12": 0, "sad": 2, "angry": 1, "happy": 0, "eyes": UNGRADED, "mouth": 0}
    assert wanted.items() <= labels.items() and labels["drawing"] == 0 and not {"au05", "au06", "au43"} & set(labels)


def test_an_audits_answer_teaches_its_own_question_alone(study, coded):
    answers = ["ann,yes,12", "ann,no,4", "ann,yes,6", "bo,no,6", "ann,unsure,25", "ann,no,sad", "ann,no,awed"]
    review(study, *(f"{SMILE},{answer}" for answer in answers), f"{STERN},ann,yes,4", f"{STERN},bo,reject")
    assert taught(coded) == {SMILE: {"au04": 0, "au12": UNGRADED, "sad": 0}}
    study.do("forget", "--image", SMILE[:-2])
    assert "has been accepted or audited" in study.error("train", "--from", "shipped", "--out", "mine.npz")


def test_reviews_alone_train_a_model(study, shared):
    table = pd.read_csv(shared / "faces/labels.csv").query("database == 'studio' and au12 in (0, 3, 4)")[:24]
    codes = {shared / "faces" / row.image: "12C" if row.au12 else "4B" for row in table.itertuples()}
    study.do("run", *codes)
    rows = sorted(faces(Lake.open(study.lake)).items())
    photos = [shared / "faces" / row["url"].rpartition("/faces/")[2] for _, row in rows]
    review(study, *(f"{face_id},ann,accept,,{codes[photo]}" for (face_id, _), photo in zip(rows, photos, strict=True)))
    study.do("train", "--out", "mine.npz")
    model = Model.load(Path("mine.npz"))
    found = said(model, [crop_of(photo.read_bytes()) for photo in photos], "aus")
    assert (
        model.aus == (4, 12)
        and sum((12 in aus) == (codes[photo] == "12C") for (aus,), photo in zip(found, photos, strict=True)) >= 22
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "either files of labels, or a lake"),
        (["labels.csv", "--lake", "lake"], "either files of labels, or a lake"),
        (["--lake", "lake", "--split", "all"], "not for --lake"),
        (["--lake", "nowhere"], "there is no lake"),
        (["labels.csv", "--from", "shipped", "--features", "paper"], "keeps its model's features"),
        (["labels.csv", "--from", "labels.csv"], "not a file from `emotionet train`"),
        (["labels.csv", "--from", "shipped"], "nothing that the model codes"),
    ],
)
def test_a_mistake_is_named(study, words, cause):
    study.put(a_smile="C")
    (study.root / "labels.csv").write_text("image,au27\na/smile.jpg,C")
    assert cause in emotionet("train", *words, "--out", "mine.npz")


@BASES
def test_five_corrections_are_mended_and_few_other_faces_change(study, shared, base):
    table = pd.read_csv(shared / "faces/labels.csv").query("split == 'test' and photo == 1 and hidden.isna()")[::14]
    found = [labelled_face(examine((shared / "faces" / name).read_bytes())) for name in table["image"]]
    table, crops = table[[face is not None for face in found]], [face.crop for face in found if face]
    names = [au_column(au) for au in Model.load(base).aus]
    truth, before = table[names].to_numpy(), np.array(said(Model.load(base), crops, *names), float)
    five = np.flatnonzero(((truth > 0) != (before > 0)).any(axis=1) & ~np.isnan(before).any(axis=1))[:5]
    rows = table.iloc[five].assign(image=lambda rows: f"{shared}/faces/" + rows["image"])[["image", *names]]
    # With a model_id, a column of ones and zeros is read as intensity A.
    after = np.array(said(adapted(base, rows.assign(model_id="x").to_csv(index=False)), crops, *names), float)
    assert len(five) == 5 and (after[five] == truth[five]).all()
    assert np.delete(np.nan_to_num(after - before).any(axis=1), five).mean() <= 0.03

import json
import shutil

import pandas as pd
import pytest

from emotionet_jobs.analysis import narrowing
from emotionet_jobs.training.databases import read_labels
from support import one_process
from support.coded_lake import SMILE, STERN, copy_of_lake
from support.exports import LAYOUTS, export, facts, rows

CODES = {"au04": 3, "au12": 0, "au14": 2, "emotion": "sad"}  # the lake's model lacks AU 14
OPENFACE = {"AU04_r": 3, "AU04_c": 1, "AU12_r": 0, "AU12_c": 0, "AU14_r": 2, "AU14_c": 1}


def reviewed(factory, line):
    folder = factory.mktemp("reviewed")
    lake = copy_of_lake(factory, folder / "lake").location
    (folder / "codes.csv").write_text(f"face_id,coder,verdict,au04,au12,au14,emotion\n{line}")
    assert one_process.emotionet("review", folder / "codes.csv", "--lake", lake) is None
    return lake


@pytest.fixture(scope="module")
def lakes(tmp_path_factory):
    """One lake, before and after a correction."""
    before = copy_of_lake(tmp_path_factory, tmp_path_factory.mktemp("before") / "lake").location
    return before, reviewed(tmp_path_factory, f"{SMILE},Secret Coder,accept,C,0,B,sad")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_corrected_face_has_its_coders_codes_and_no_other_changes(lakes, tmp_path, layout):
    before, after = (rows(export(lake, tmp_path / f"set{n}", "--as", layout)) for n, lake in enumerate(lakes))
    wanted = (OPENFACE if layout == "openface" else CODES) | {"reviewed": True}
    assert after.loc[SMILE, list(wanted)].to_dict() == wanted
    assert all(before.loc[SMILE, name] != wanted[name] for name in {"au12", "AU12_c", "reviewed"} & set(wanted))
    assert after.loc[STERN].dropna().to_dict() == before.loc[STERN].dropna().to_dict()
    said = facts(tmp_path / "set1")
    assert {"au": 14, "present": 1, "seen": 1} in said["counts"]["aus"]
    text = (tmp_path / "set1/README.md").read_text()
    assert ("reviewed 1 of the 2 faces" in text, "Secret" in text + json.dumps(said) + after.to_csv()) == (True, False)


@pytest.fixture(scope="module")
def annotated_again(lakes, tmp_path_factory):
    """The corrected lake, after another model and another detector."""
    lake = shutil.copytree(lakes[1], tmp_path_factory.mktemp("again") / "lake")
    with pytest.MonkeyPatch.context() as patch:
        one_process.install(patch)
        assert one_process.emotionet("run", "--lake", lake, "--model", "shipped", "--redetect") is None
    return lake


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_corrected_face_keeps_its_codes_after_annotating_again(lakes, annotated_again, tmp_path, layout):
    before, after = (
        rows(export(lake, tmp_path / f"set{n}", "--as", layout)) for n, lake in enumerate([lakes[1], annotated_again])
    )
    assert facts(tmp_path / "set0")["model"]["id"] != facts(tmp_path / "set1")["model"]["id"]
    wanted = (OPENFACE if layout == "openface" else CODES) | {"reviewed": True}
    assert after.loc[SMILE, list(wanted)].to_dict() == wanted
    labels = r"^(au\d\d|AU\d\d_[rc]|emotion)$"
    assert (
        after.loc[SMILE].filter(regex=labels).dropna().to_dict()
        == before.loc[SMILE].filter(regex=labels).dropna().to_dict()
    )
    # Only the new model knows AU 1, and it speaks for the face that nobody checked.
    au_1 = "AU01_c" if layout == "openface" else "au01"
    assert (after[au_1].astype(float) >= 0).to_dict() == {SMILE: False, STERN: True}


def test_reviewed_only_gives_labels_that_may_test_a_model(lakes, tmp_path):
    samples = read_labels([export(lakes[1], tmp_path / "all")])
    assert {one.columns["face_id"]: bool(one.columns["model_id"]) for one in samples} == {SMILE: False, STERN: True}
    assert rows(export(lakes[1], tmp_path / "only", "--reviewed")).index.tolist() == [SMILE]
    assert "reviewed every face" in (tmp_path / "only/README.md").read_text()


def test_a_rejected_face_is_left_out(tmp_path_factory, tmp_path):
    assert rows(export(reviewed(tmp_path_factory, f"{SMILE},ann,reject"), tmp_path)).index.tolist() == [STERN]


def test_reviews_hold_in_an_export_of_several_parts(lakes, tmp_path, monkeypatch):
    whole = rows(export(lakes[1], tmp_path / "whole", "--as", "stimuli"))
    monkeypatch.setattr(narrowing, "_FACES_AT_ONCE", 1)
    pd.testing.assert_frame_equal(rows(export(lakes[1], tmp_path / "parts", "--as", "stimuli")), whole)

import pandas as pd
import pytest

from emotionet_jobs.analysis import narrowing
from support.exports import export, facts, refusal, rows
from support.odd_lake import odd_lake


@pytest.fixture(scope="module")
def every(many, tmp_path_factory):
    return rows(export(many, tmp_path_factory.mktemp("every"), "--as", "manifest"))


def manifest(lake, out, *options):
    return rows(export(lake, out, "--as", "manifest", *options))


def test_each_category_gets_its_surest_faces(many, every, tmp_path, capsys):
    chosen = manifest(many, tmp_path, "--per-category", 40)
    surest = every.sort_values("emotion_prob", ascending=False).groupby("emotion").head(40)
    assert sorted(chosen.index) == sorted(surest.index)
    counts = chosen["emotion"].value_counts()
    assert f"{counts.idxmin()} ({counts.min()})" in capsys.readouterr().err.partition("Fewer than 40 in")[2]
    assert {row["value"]: row["count"] for row in facts(tmp_path)["counts"]["categories"]} == counts.to_dict()


def test_a_wanted_category_with_no_face_is_reported(odd, tmp_path, capsys):
    assert len(manifest(odd, tmp_path, "--emotion", "happy", "--emotion", "fear", "--per-category", 2)) == 2
    assert capsys.readouterr().err.endswith("Fewer than 2 in: fearful (0)\n")


def test_any_column_is_a_category_and_a_limit_keeps_the_balance(many, every, tmp_path):
    chosen = manifest(many, tmp_path, "--au", 12, "--per-category", 9, "--category", "AU12", "--limit", 15)
    surest = every[every["au12"] > 0].sort_values("au12_prob", ascending=False).groupby("au12").head(3)
    assert sorted(chosen.index) == sorted(surest.index)


def test_a_photo_gives_its_best_matching_face(many, every, tmp_path):
    smiles = every[every["au12"] > 0].sort_values("au12_prob", ascending=False)
    best = smiles.drop_duplicates("image_id")
    assert len(best) < len(smiles)
    assert manifest(many, tmp_path / "all", "--au", 12, "--one-per-photo").index.tolist() == best.index.tolist()
    both = manifest(many, tmp_path / "both", "--one-per-photo", "--per-category", 60, "--category", "basic-emotion")
    assert both["image_id"].is_unique
    assert both["basic_emotion"].value_counts().max() == 60


def test_sql_narrows_the_filters(many, every, tmp_path):
    (ids := tmp_path / "ids.csv").write_text("\n".join(["Face_ID", *every.index[:900], *every.index[:900], "none"]))
    options = "--where", "au12 > au06 AND author LIKE '%7' -- a remark", "--sql", f"FROM '{ids}';", "--max-yaw", 20
    some = every[:900].query("au12 > au06 and author.str.endswith('7') and abs(yaw) <= 20")
    assert manifest(many, tmp_path / "set", *options).index.tolist() == some.index.tolist() != []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--where", "au99 > 0"], "au99"),
        (["--where", ""], "syntax error"),
        (["--where", "url::INT > 0"], "Could not convert"),
        (["--where", "true; DROP VIEW expressions"], "one condition"),
        (["--sql", "COPY (SELECT 1) TO 'written.csv'"], "one SELECT"),
        (["--sql", "SELECT url FROM expressions"], "must give a column face_id"),
        (["--category", "emotion"], "needs --per-category"),
        (["--per-category", 1, "--category", "emotoin"], "did you mean emotion"),
        (["--per-category", 1, "--category", "aus"], "is a list"),
        (["--where", "false", "--as", "huggingface"], "no face to export"),
        (["--test-share", "nan"], "from 0 to 1"),
    ],
)
def test_a_wrong_selection_is_refused_with_its_cause(odd, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    assert cause in refusal(odd, "set", *options)
    assert not any(tmp_path.iterdir())


def test_a_lake_without_emotions_needs_another_category(tmp_path):
    lake = odd_lake(tmp_path / "lake", "new_aus").location
    assert "--no-emotions" in refusal(lake, tmp_path / "set", "--per-category", 1)
    assert sorted(manifest(lake, tmp_path / "set", "--per-category", 1, "--category", "au12")["au12"]) == [0, 3, 5]


def test_parts_give_the_rows_of_one_whole(many, odd, every, tmp_path, monkeypatch):
    whole = manifest(odd, tmp_path / "whole")
    monkeypatch.setattr(narrowing, "_FACES_AT_ONCE", 1)
    pd.testing.assert_frame_equal(manifest(odd, tmp_path / "odd"), whole)
    monkeypatch.setattr(narrowing, "_FACES_AT_ONCE", 700)
    pd.testing.assert_frame_equal(manifest(many, tmp_path / "many"), every)

import csv
import shutil
import subprocess
import sys

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from emotionet_jobs.lake import duckdb_views, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.reviews import ledger
from emotionet_jobs.lake.spark_views import register_views
from emotionet_jobs.review import judging
from emotionet_jobs.review.judging import Codes
from emotionet_schemas.coding import EMOTION_COLUMNS, coding
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import AUS
from emotionet_schemas.statuses import Verdict
from support.answers import ask
from support.coded_lake import SMILE, STERN, faces
from support.launch import FROZEN
from support.traces import IDS

HEADER = "face_id,coder,verdict,au04,au12,facs,hidden,emotion"


def sheet(study, *lines, header=HEADER):
    (study.root / "codes.csv").write_text("\n".join([header, *lines]), encoding="utf-8")
    return study.error("review", "codes.csv")


def labels(face):
    return {name: face[name] for name in coding().names if name != "drawing" and "likelihood" not in name}


def rejection(lake, face_id=SMILE):
    return judging.review(faces(lake)[face_id], "ann", Verdict.REJECT)


def test_a_correction_changes_its_face_alone_and_leaves_the_models_answer(study, coded):
    before, model = faces(coded), faces(coded, "model_annotations")
    assert before[SMILE]["emotion"] == "happy"
    assert sheet(study, f"{SMILE},ann,accept,C,0") is None
    after = faces(coded)
    assert after[STERN] == before[STERN] and not after[STERN]["reviewed"]
    assert faces(coded, "model_annotations") == model
    wanted = {"reviewed": True, "au04": 3, "au04_prob": 1, "au04_intensity": 3, "au12": 0, "au12_prob": 0}
    assert wanted.items() <= after[SMILE].items()
    assert after[SMILE]["aus"] == sorted({4, *before[SMILE]["aus"]} - {12})
    assert after[SMILE]["au25"] == before[SMILE]["au25"] and "happy" not in after[SMILE]["emotions"]
    assert after[SMILE]["emotion"] != "happy"


def test_spark_a_plain_duckdb_and_an_export_give_the_coders_codes(spark, study, coded):
    sheet(study, f"{SMILE},ann,accept,,,4B+15,eyes,sadly angry", f"{STERN},ann,reject")
    undone = rejection(coded)
    with ledger.opened(coded) as reviews:
        reviews.add([undone | {"verdict": "withdraw", "undoes": reviews.add([undone])}])
    register_views(spark, coded)
    wanted = {query: duckdb_views.select(coded, query).to_pylist() for query in (
        "SELECT * FROM expressions", "SELECT * FROM outcomes ORDER BY url"
    )}  # fmt: skip
    with duckdb.connect() as plain:
        plain.execute(";".join(duckdb_views.statements(coded)))
        assert {query: plain.sql(query).to_arrow_table().to_pylist() for query in wanted} == wanted
    study.do("export", "--as", "manifest", "--out", "out", "--au", "4:B", "--reviewed")
    sheet(study, f"{SMILE},bo,reject")  # replaces a file that Spark has listed
    assert {query: spark.sql(query).toArrow().to_pylist() for query in wanted} == wanted
    (face,), outcomes = wanted.values()
    said = {"aus": [4, 15], "au04": 2, "au15": None, "au15_prob": 1, "au12": 0, "au06": None, "au06_prob": None}
    assert (said | {"emotion": "sadly angry", "basic_emotion": "sad", "prototype": "sad"}).items() <= face.items()
    assert [row["status"] for row in outcomes if row["image_id"] == IDS["H"]] == ["rejected"]
    with (study.root / "out" / "manifest.csv").open(encoding="utf-8-sig") as file:
        assert [(row["au04"], row["emotion"]) for row in csv.DictReader(file)] == [("2", "sadly angry")]


def test_reviews_outlast_another_model_and_another_detector(study, coded):
    sheet(study, f"{SMILE},ann,accept,C,0")
    before = faces(coded)
    study.do("run", "--model", "shipped", "--detector", "viola-jones", "--redetect")
    after = faces(coded)
    assert after[SMILE]["model_id"] != before[SMILE]["model_id"]
    assert labels(after[SMILE]) == labels(before[SMILE]) and labels(after[STERN]) != labels(before[STERN])


def test_a_review_follows_its_box_when_the_faces_are_renumbered(study, coded):
    sheet(study, f"{SMILE},ann,accept,C")
    (name,) = coded.files("annotations")
    smile = faces(coded, "annotations")[SMILE]
    moved = smile | {"face_id": f"{IDS['C']}-1", "x": smile["x"] + 6, "width": smile["width"] - 9}
    neighbour = smile | {"x": smile["x"] - smile["width"] // 3}
    with runs.present(coded) as lake:
        lake.rewrite(name, pa.Table.from_pylist([neighbour, moved]))
    assert ask(coded, "SELECT face_id, reviewed FROM expressions ORDER BY 1") == [
        (SMILE, False),
        (moved["face_id"], True),
    ]


def test_the_latest_coder_holds_until_they_withdraw(study, coded):
    before = faces(coded)
    sheet(study, f"{SMILE},ann,accept,A", f"{SMILE},bo,accept,E")
    assert faces(coded)[SMILE]["au04"] == 5
    sheet(study, f"{SMILE},bo,withdraw")
    assert faces(coded)[SMILE]["au04"] == 1
    sheet(study, f"{SMILE},ann,withdraw")
    assert faces(coded) == before


def test_a_sheet_that_is_given_twice_is_saved_once(study, coded):
    for _ in range(2):
        sheet(study, f"{SMILE},ann,accept,A,0", f"{STERN},ann,reject")
    assert ask(coded, "SELECT count(*) FROM reviews") == [(2,)]


def test_a_sheet_as_people_save_it(study, coded):
    assert sheet(study, "", f" {SMILE.upper()} ;Ann;Accepted;3,0", header="Codes\nFace ID;Coder;Verdict;AU 4") is None
    assert faces(coded)[SMILE]["au04"] == 3


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("nobody-0,ann,accept", "no face 'nobody-0'"),
        (f"{SMILE},,accept", "coder's name"),
        (f"{SMILE},ann,maybe", "not a verdict"),
        (f"{SMILE},ann,accept,7", "not an intensity"),
        (f"{SMILE},ann,accept,,,12Z", "not a FACS code"),
        (f"{SMILE},ann,accept,,C,,mouth", "AU 12 cannot be coded with the mouth hidden"),
        (f"{SMILE},ann,accept,,,,,hapy", "did you mean happy"),
    ],
)
def test_one_bad_row_saves_nothing(study, coded, line, cause):
    error = sheet(study, f"{STERN},ann,reject", line)
    assert "line 3" in error and cause in error
    assert not coded.files("reviews")


@pytest.mark.parametrize(
    ("facs", "emotion"), [("12+25+6", "happy"), ("4+15", "sad"), ("0", "neutral"), ("25", None), ("70", None)]
)
def test_an_emotion_goes_with_the_aus_that_it_rested_on(facs, emotion):
    before = {"aus": [12, 25], "levels": [(12, 3)], "hidden": [], "emotion": "happy", "basic_emotion": "happy"}
    assert judging.recoded(before, Codes.read(facs, None, ""), AUS, True)["emotion"] == emotion


def test_no_emotions_holds_for_coders_too(study, coded):
    sheet(study, f"{SMILE},ann,accept,,,,,sad")
    study.do("annotate", "--no-emotions")
    assert "--no-emotions" in sheet(study, f"{STERN},ann,accept,,,,,sad")
    sheet(study, f"{STERN},ann,accept,,,12+25")
    assert {face[name] for face in faces(coded).values() for name in EMOTION_COLUMNS} == {None}
    assert ask(coded, f"SELECT emotion, prototype FROM reviews WHERE face_id = '{STERN}'") == [(None, None)]


def test_reviews_go_with_forget_and_none_comes_after_it(study, coded):
    late = rejection(coded)
    sheet(study, f"{SMILE},ann,accept", f"{STERN},ann,accept")
    with ledger.opened(coded) as reviews:
        study.do("forget", "--image", SMILE)
        with pytest.raises(UserError, match="forgotten"):
            reviews.add([late])
    assert pq.read_table(study.lake / "reviews")["face_id"].to_pylist() == [STERN]


def test_a_lost_file_of_reviews_is_noticed_and_named(study, coded, capsys):
    sheet(study, f"{SMILE},ann,accept")
    (study.lake / coded.file("reviews", 0)).unlink()
    assert "is damaged" in study.error("check") and "is damaged" in sheet(study, f"{STERN},ann,reject")
    study.do("check", "--repair")
    assert "some reviews" in capsys.readouterr().err
    assert sheet(study, f"{STERN},ann,reject") is None


def test_files_fill_up_and_a_save_waits_for_no_job(coded, monkeypatch):
    monkeypatch.setattr(ledger, "FILE_ROWS", 10)
    row = rejection(coded)
    with runs.present(coded) as job, runs.alone(job), ledger.opened(coded) as reviews:
        for _ in range(25):
            reviews.add([row])
    assert [coded.read(name).num_rows for name in coded.files("reviews")] == [10, 10, 5]
    assert ask(coded, "SELECT sequence FROM reviews") == [(n,) for n in range(25)]


def test_the_first_review_makes_an_old_lake_one_that_the_old_release_refuses(study):
    lake = Lake.open(shutil.copytree(FROZEN / "lake", study.lake))
    face_id = min(faces(lake))
    sheet(study, f"{face_id},ann,accept,B")
    assert lake.is_migrated() and faces(lake)[face_id]["au04"] == 2


SAVER = """
import itertools, sys
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.reviews import ledger
ledger.FILE_ROWS = 7
with ledger.opened(Lake.open(sys.argv[1])) as reviews:
    for n in itertools.count():
        reviews.add([{"image_id": "i", "coder": sys.argv[2], "x": n}])
        print(n, flush=True)
"""


def test_killing_two_coders_loses_and_doubles_no_saved_review(coded):
    savers = {
        name: subprocess.Popen([sys.executable, "-c", SAVER, coded.location, name], stdout=subprocess.PIPE)
        for name in ("ann", "bo")
    }
    for saver in savers.values():
        for _ in range(20):
            assert saver.stdout.readline()
    for saver in savers.values():
        saver.kill()
    for name, saver in savers.items():
        shown = 20 + len(saver.communicate()[0].split())
        stored = [x for (x,) in ask(coded, f"SELECT x FROM reviews WHERE coder = '{name}' ORDER BY sequence")]
        assert stored in (list(range(shown)), list(range(shown + 1)))
    with ledger.opened(coded) as reviews:  # a dead coder's lock is void
        reviews.add([rejection(coded)])
    assert ask(coded, "SELECT count(*) = count(DISTINCT sequence) FROM reviews") == [(True,)]

"""tests/frozen/lake is a crawl of the shipped photos in format 1. Every later release must open it as it is."""

import shutil

import pytest
from pyspark.errors import AnalysisException

from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.spark_views import register_views
from emotionet_schemas.tables import TABLES
from support.answers import ask
from support.crashes import assert_same, views
from support.launch import FROZEN
from support.pictures import photo

COLLINS, HOPPER = "945df306f127a6012259cb6b4694cd1f", "cced68296e22328e68d9d6a3196abf35"


@pytest.fixture
def frozen(tmp_path):
    return Lake.open(shutil.copytree(FROZEN / "lake", tmp_path / "lake"))


def test_a_migration_changes_no_row_whenever_it_is_killed(study):
    before = views(Lake.open(FROZEN / "lake"))
    for write in [*range(1, 40, 3), *range(40, 999, 25)]:
        shutil.rmtree(study.lake, ignore_errors=True)
        lake = Lake.open(shutil.copytree(FROZEN / "lake", study.lake))
        killed = study.begin("dedup", kill_at=write).finish().killed
        assert_same(views(lake), before)
        study.do("dedup")
        assert_same(views(lake), before)
        assert all(lake.schema(name) == TABLES[table] for table in TABLES for name in lake.files(table))
        if not killed:
            break
    assert write > 9


def test_it_is_whole_and_a_check_changes_nothing(study, frozen):
    study.do("check")
    assert not frozen.is_migrated()


def test_zeros_in_one_of_its_crops_are_noticed(study, frozen):
    ((pack, offset),) = ask(frozen, "SELECT pack, pack_offset FROM annotations LIMIT 1")
    with (study.lake / pack).open("r+b") as file:
        file.seek(offset + 8000)
        file.write(bytes(2048))
    assert "is damaged" in study.error("check")


def test_a_run_offers_todays_faces_and_changes_none(study, frozen, capsys):
    before = views(frozen)
    study.do("run")
    assert "`emotionet run --redetect` brings it up to date" in capsys.readouterr().err
    assert_same(views(frozen), before)


def test_both_engines_read_its_faces_and_outcomes(spark, frozen):
    register_views(spark, frozen)
    answers = {
        "SELECT face_id, aus, au12, emotion, keywords, author FROM expressions ORDER BY 1": [
            (f"{COLLINS}-0", [12, 25], 4, "happy", ["happiness", "joy"], "NASA"),
            (f"{HOPPER}-0", [], 0, None, ["pride"], "United States Navy"),
        ],
        "SELECT status, count(*) FROM outcomes GROUP BY 1 ORDER BY 1": [
            ("annotated", 2),
            ("duplicate", 2),
            ("forgotten", 1),
            ("undecodable", 1),
        ],
    }
    for query, rows in answers.items():
        assert ask(frozen, query) == list(map(tuple, spark.sql(query).collect())) == rows


def test_a_users_own_session_cannot_write_over_its_tables(spark, frozen):
    register_views(spark, frozen)
    with pytest.raises(AnalysisException):
        spark.sql("INSERT OVERWRITE duplicates VALUES ('a', 'b', 'c')")
    assert ask(frozen, "SELECT detail FROM duplicates") == [("near copy",)]


def test_its_crops_and_model_give_its_labels_again(emotionet, frozen):
    before = views(frozen)
    shutil.rmtree(frozen.storage.path("annotations"))
    emotionet("annotate", "--lake", frozen.location)
    after, faces = views(frozen), ("expressions", "duckdb")
    assert after[faces]["prototype"].equals(before[faces]["emotion"])
    before[faces] = before[faces].filter(regex="^(?!prototype$|.*_intensity$)")  # format 1 did not store these
    assert_same(after, before)


def test_a_new_crawl_meets_its_fingerprints_and_tombstones(emotionet, photos, frozen, tmp_path):
    photo().resize((400, 400)).save(tmp_path / "smaller.jpg")
    emotionet("run", tmp_path / "smaller.jpg", photos / "excitement", "--lake", frozen.location)
    assert ask(frozen, "SELECT status, duplicate_of FROM outcomes WHERE host IS NULL ORDER BY 1") == [
        ("duplicate", COLLINS),
        ("forgotten", None),
    ]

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


def test_it_has_the_declared_columns(frozen):
    assert {table: frozen.read(frozen.files(table)[0]).schema for table in TABLES} == TABLES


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
    assert_same(views(frozen), before)


def test_a_new_crawl_meets_its_fingerprints_and_tombstones(emotionet, photos, frozen, tmp_path):
    photo().resize((400, 400)).save(tmp_path / "smaller.jpg")
    emotionet("run", tmp_path / "smaller.jpg", photos / "excitement", "--lake", frozen.location)
    assert ask(frozen, "SELECT status, duplicate_of FROM outcomes WHERE host IS NULL ORDER BY 1") == [
        ("duplicate", COLLINS),
        ("forgotten", None),
    ]

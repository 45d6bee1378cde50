import duckdb
import pyarrow as pa
import pytest

from emotionet_jobs.lake import duckdb_views, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.duckdb_views import statements
from emotionet_jobs.lake.spark_views import register_views
from emotionet_schemas.statuses import EXPLICIT
from support.odd_lake import CC_BY, odd_lake, url


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    return odd_lake(tmp_path_factory.mktemp("it's [a] lake*"))


def rows(lake, view, key):
    return {row[key]: row for row in duckdb_views.select(lake, f"FROM {view}").to_pylist()}


def test_expressions_hides_drawings_forgotten_images_and_earlier_models(odd):
    faces = duckdb_views.select(odd, "SELECT face_id FROM expressions ORDER BY 1")["face_id"].to_pylist()
    assert faces == ["hostile-0", "missing0-0", "smile-0", "smile-1"]


def test_an_image_gathers_the_words_of_its_copies(odd):
    smile = rows(odd, "expressions", "face_id")["smile-0"]
    assert smile["keywords"] == ["holiday", "joy", "pride", "worry"]
    assert smile["concepts"] == ["concern.n.02", "joy.n.01", "pride.n.01"]
    assert {"anxiety.n.02", "feeling.n.01", *smile["concepts"]} < set(smile["lineage"])


def test_a_credit_comes_whole_from_a_licensed_sighting_of_the_same_bytes(odd):
    smile = rows(odd, "expressions", "face_id")["smile-0"]
    credit = [smile[name] for name in ("licence", "licence_url", "source", "author", "caption")]
    assert credit == ["CC BY 4.0", CC_BY, "commons", None, None]


def test_a_placeholder_gets_no_words(odd):
    placeholder = rows(odd, "expressions", "face_id")["missing0-0"]
    assert placeholder["keywords"] == placeholder["concepts"] == placeholder["lineage"] == []


@pytest.mark.parametrize(
    ("name", "status", "stage", "detail", "duplicate_of"),
    [
        ("smile", "annotated", "annotate", None, None),
        ("same-bytes", "duplicate", "dedup", "exact copy", "smile"),
        ("smaller", "duplicate", "dedup", "resized", "smile"),
        ("retried", "blocked", "crawl", "robots.txt", None),
        ("rocket", "no_face", "filter", "no face", None),
        ("cartoon", "drawing", "annotate", "no face in it looks photographed", None),
        ("unwanted", "forgotten", "crawl", "forgotten on request", None),
        ("unfetched", "pending", "crawl", "not fetched yet", None),
        ("unfiltered", "pending", "filter", "not filtered yet", None),
        ("uncoded", "pending", "annotate", "not annotated yet", None),
    ],
)
def test_each_url_has_one_outcome(odd, name, status, stage, detail, duplicate_of):
    found = duckdb_views.select(
        odd, f"SELECT status, stage, detail, duplicate_of FROM outcomes WHERE url = '{url(name)}'"
    )
    assert found.to_pylist() == [{"status": status, "stage": stage, "detail": detail, "duplicate_of": duplicate_of}]


@pytest.mark.parametrize("query", ["SELECT * FROM expressions ORDER BY face_id", "SELECT * FROM outcomes ORDER BY url"])
def test_spark_and_a_plain_duckdb_give_the_same_rows(spark, odd, query):
    expected = duckdb_views.select(odd, query).to_pylist()
    register_views(spark, odd)
    assert spark.sql(query).toArrow().to_pylist() == expected != []
    with duckdb.connect() as plain:
        plain.execute(";".join(statements(odd)))
        assert plain.sql(query).to_arrow_table().to_pylist() == expected


def test_an_empty_lake_has_empty_views(tmp_path):
    with duckdb.connect() as plain:
        plain.execute(";".join(statements(Lake.open(tmp_path, create=True))))
        assert plain.sql("FROM expressions").fetchall() == plain.sql("FROM outcomes").fetchall() == []


# Each photo's URLs, of which {} stands for five numbers, and whether it stays in view.
SERVED = {
    "paths": ("http://h/{}/large.jpg", False),
    "ids": ("http://h/photo.php?id={}&w=300", False),
    "names": ("http://h/300x200_a{}.jpg", False),
    "widths": ("http://h/a.jpg?w={}00", True),
    "parameters": ("https://h/photo-17?fit=crop&w={}00&q={}0&sig=hidden-00000000000{}", True),
    "sizes": ("http://h/w_{}00,h_{}00/b-{}00x100.jpg", True),
    "flagged": ("http://h/flagged.jpg", False),
    "copy": ("http://h/copy.jpg", False),
}


def test_placeholders_and_flagged_photos_are_blocked_in_both_engines(spark, tmp_path):
    served = {pattern.replace("{}", n): photo for photo, (pattern, _) in SERVED.items() for n in "12345"}
    fetched = {"version": "", "host": "h", "status": "fetched", "attempt": 1}
    tables = {
        "sightings": [{"url": "http://h/flagged.jpg", "version": "img2dataset", "screened": EXPLICIT}],
        "downloads": [fetched | {"url": address, "image_id": photo} for address, photo in served.items()],
        "duplicates": [{"image_id": "flagged", "duplicate_of": "copy"}],
        "annotations": [
            {"image_id": photo, "model_id": "m", "drawing": False} for photo in SERVED.keys() - {"flagged"}
        ],
        "models": [{"model_id": "m", "sequence": 0}],
    }
    with runs.writing(Lake.open(tmp_path, create=True)) as lake:
        lake.publish("images", 0, pa.table({"image_id": [*SERVED], "status": ["faces"] * len(SERVED)}))
        for name, table in tables.items():
            lake.publish(name, 0, pa.Table.from_pylist(table), "m" if name == "annotations" else None)
    register_views(spark, lake)
    query = "SELECT image_id, true AS shown FROM expressions UNION SELECT image_id, status <> 'blocked' FROM outcomes"
    for found in (duckdb_views.select(lake, query), spark.sql(query).toArrow()):
        assert sorted(tuple(row.values()) for row in found.to_pylist()) == sorted(
            (photo, shown) for photo, (_, shown) in SERVED.items()
        )

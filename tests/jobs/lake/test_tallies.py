"""Whatever state the stored tallies are in, a reader gets what the views' own SQL gives."""

import os
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from emotionet_jobs.analysis import spark_sql
from emotionet_jobs.lake import duckdb_views, runs
from emotionet_jobs.lake.commits import INDEX, TALLY_FILES, TALLY_NOTE, Lake
from emotionet_jobs.lake.index import lookups, segments
from emotionet_jobs.lake.spark_views import register_views
from emotionet_jobs.lake.tallies import keeping, progression, shortcuts
from emotionet_jobs.lake.tallies.progression import Present
from emotionet_jobs.lake.tallies.sums import TALLIES, counting
from emotionet_schemas.tables import TABLES
from support.tangled_lake import Tangle

SEEDS = int(os.environ.get("EMOTIONET_SEEDS", "1"))


@pytest.fixture
def writer(tmp_path):
    with runs.writing(Lake.open(tmp_path, create=True)) as lake:
        yield lake


@pytest.fixture
def tangle(writer):
    (tangle := Tangle(writer, 0)).grow(40)
    keeping.refresh(writer)
    return tangle


def from_the_views(lake):
    with duckdb_views.connect(lake) as connection:
        rows = {name: connection.sql(counting(name, lake.aus())).fetchall() for name in TALLIES}
    return {name: {row[1 : 1 + len(TALLIES[name].keys)]: row[-1] for row in some} for name, some in rows.items()}


def tallied(lake, read=keeping.current):
    counted = read(Lake(lake.location), *TALLIES)
    rows = {name: [tuple(row.values()) for row in table.to_pylist()] for name, table in counted.items()}
    return {name: {row[:-1]: row[-1] for row in some} for name, some in rows.items()}


def faces(connection):
    with connection:
        return connection.sql("SELECT face_id, emotion, keywords FROM expressions ORDER BY 1").fetchall()


def stored_bytes(lake):
    return {entry.path: entry.mtime_ns for entry in lake.storage.entries(INDEX, recursive=True)}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_tallies_follow_random_commits_without_a_recount(writer, seed, monkeypatch):
    tangle, seen = Tangle(writer, seed), set()
    keeping.refresh(writer)
    monkeypatch.delattr(Present, "recount")
    for turn in range(4):
        tangle.grow(16)
        wanted, before = from_the_views(writer), stored_bytes(writer)
        assert tallied(writer) == wanted  # from stale ones
        assert stored_bytes(writer) == before
        if turn % 2:
            segments.refresh(writer, list(lookups.INDEXES.values()))
        assert faces(shortcuts.connect(writer)) == faces(duckdb_views.connect(writer))
        keeping.refresh(writer)
        assert tallied(writer) == wanted
        seen |= {name for name, counts in wanted.items() if counts}
    assert seen >= {"blocked_images", "words"}


def test_a_long_way_is_gone_in_strides(tangle, monkeypatch):
    tangle.grow(25)
    monkeypatch.setattr(keeping, "ROWS_A_STRIDE", 2 * segments.ROWS_A_FILE)
    assert tallied(tangle.lake, keeping.at_hand) == {}
    monkeypatch.setattr(keeping, "_MOST_BEHIND", 9)
    monkeypatch.delattr(Present, "recount")
    keeping.refresh(tangle.lake)
    assert tallied(tangle.lake, keeping.at_hand) == from_the_views(tangle.lake)


def test_a_first_run_is_counted_as_it_goes(writer, monkeypatch):
    tangle = Tangle(writer, 1)
    monkeypatch.setattr(keeping, "ROWS_A_STRIDE", 2 * segments.ROWS_A_FILE)
    monkeypatch.delattr(Present, "recount")
    advanced = []
    for _ in range(5):
        tangle.sight(), tangle.download(), tangle.filter(), tangle.dedup(), tangle.annotate()
        advanced.append(keeping.advance(writer))
    assert advanced == [False, False, True, False, True]
    assert tallied(writer) == from_the_views(writer)


def test_a_lake_is_counted_in_parts_as_it_is_whole(writer, monkeypatch):
    Tangle(writer, 2, urls=150, images=60).grow(90)
    monkeypatch.setattr(progression, "ROWS_A_PART", 40)
    monkeypatch.setattr(progression, "_PARTS_A_SUM", 2)
    assert tallied(writer) == from_the_views(writer)


def test_spark_gives_the_same_rows_from_stale_tallies(spark, tangle):
    lake = tangle.lake
    tangle.grow(16)
    for _ in range(6):
        tangle.review()
    assert shortcuts.views_of(lake).rows["blocked_images"].num_rows
    for query in (
        "SELECT face_id, emotion, au12, reviewed FROM expressions ORDER BY 1",
        "SELECT face_id, keywords FROM expressions ORDER BY 1",
        "SELECT * FROM current_reviews ORDER BY sequence",
        "SELECT url, status, detail FROM outcomes ORDER BY 1",
    ):
        session = spark.newSession()
        register_views(session, lake, query)
        wanted, frame = duckdb_views.select(lake, query).to_pylist(), session.sql(query)
        assert (
            pa.Table.from_batches(spark_sql._batches(frame, spark_sql._arrow_schema(frame))).to_pylist() == wanted != []
        )


def test_the_readmes_query_opens_only_annotations_in_spark(spark, tangle):
    query = "SELECT emotion, count(*) AS faces FROM expressions GROUP BY emotion"
    tangle.review()
    register_views(session := spark.newSession(), tangle.lake, query)
    named = {table.name for table in session.catalog.listTables()} & TABLES.keys()
    assert named - {"tombstones"} == {"annotations"}


def test_saved_reviews_are_counted(tangle):
    tangle.review()
    keeping.count_reviews(Lake(tangle.lake.location))
    assert not keeping.refresh(tangle.lake)


def _rewrite_a_commit(tangle):
    name = tangle.lake.file("downloads", 0)
    tangle.lake.rewrite(name, tangle.lake.read(name)[:2])
    assert not tangle.lake.storage.entries(TALLY_FILES)


def _replace_the_reviews(tangle):
    name = tangle.lake.file("reviews", 0)
    count = len(tangle.lake.read(name))
    tangle.lake.rewrite(name, tangle.lake.read(name)[:0])
    while len(tangle.lake.read(name)) < count:
        tangle.review()


def _spoil(pattern):
    def spoil(tangle):
        for path in Path(tangle.lake.storage.path(TALLY_FILES)).glob(pattern):
            path.write_bytes(path.read_bytes()[:-9])

    return spoil


MISHAPS = {
    "no index": lambda tangle: shutil.rmtree(tangle.lake.storage.path(INDEX)),
    "a damaged note": _spoil("*.json"),
    "a damaged file": _spoil("*.parquet"),
    "a rewritten commit": _rewrite_a_commit,
    "other reviews": _replace_the_reviews,
    "another model": Tangle.show_another_model,
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_tallies_that_no_longer_hold_are_not_used_and_are_counted_again(tangle, mishap):
    MISHAPS[mishap](tangle)
    assert tallied(tangle.lake, keeping.at_hand) == {}
    assert tallied(tangle.lake) == from_the_views(tangle.lake)
    tangle.grow(10)
    keeping.refresh(tangle.lake)
    assert tallied(tangle.lake, keeping.at_hand) == from_the_views(tangle.lake)


def test_rewriting_a_later_commit_leaves_the_tallies(tangle):
    tangle.sight()
    name = tangle.lake.files("sightings")[-1]
    tangle.lake.rewrite(name, tangle.lake.read(name)[:1])
    assert tangle.lake.storage.exists(TALLY_NOTE)
    assert tallied(tangle.lake, keeping.at_hand) == from_the_views(tangle.lake)


def test_a_run_reads_no_commit_of_another_family(writer, monkeypatch):
    tangle = Tangle(writer, 0)
    tangle.grow(60)
    for _ in range(9):
        tangle.filter(), tangle.dedup(), tangle.annotate()
    monkeypatch.setattr(segments, "LEAST_ROWS", 1)
    segments.refresh(writer, list(lookups.INDEXES.values()))
    keeping.refresh(writer)
    old = {name for table in ("sightings", "downloads", "images", "annotations") for name in writer.files(table)}
    tangle.urls, tangle.images, tangle.kept = [f"{url}2" for url in tangle.urls], ["new", "newer"], []
    tangle.sight(), tangle.download(), tangle.filter(), tangle.dedup(), tangle.annotate()
    opened, real = set(), writer.storage.open
    monkeypatch.setattr(writer.storage, "open", lambda name: opened.add(name) or real(name))
    keeping.refresh(writer)
    assert writer.files("downloads")[-1] in opened
    assert not opened & old

"""The backlog says what a join of the whole tables would say, however the commits and refreshes fell."""

import random
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from emotionet_jobs.lake import appends, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.crawls import backlog
from emotionet_jobs.lake.crawls.backlog import FILES, WEB, Limits
from emotionet_jobs.lake.index import lookups, segments
from emotionet_schemas.statuses import EXPLICIT
from emotionet_schemas.tables import DOWNLOADS, SIGHTINGS

LIMITS = Limits(2, 32.0, False)
_START = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.fixture
def lake(tmp_path):
    with runs.writing(Lake.open(tmp_path / "lake", create=True)) as lake:
        yield lake


def see(lake, urls, **more):
    rows = [{"url": url, "version": "", "source": "list", "crawl_id": "a"} | more for url in urls]
    appends.commit_sightings(lake, pa.Table.from_pylist(rows, SIGHTINGS))


def ask(lake, urls, transient=False, **more):
    at = _START + timedelta(seconds=lake.count("downloads"))
    about = {"version": "", "status": "failed", "detail": "HTTP", "transient": transient, "fetched_at": at} | more
    appends.commit_downloads(lake, pa.Table.from_pylist([about | {"url": url} for url in urls], DOWNLOADS))


def awake(lake, limits=LIMITS):
    with backlog.current(lake, WEB, limits) as found:
        parts = [lake.read(part.name).to_pylist() for part in found.parts]
    urls = [url for rows in parts for url in {row["url"] for row in rows if row["source"]}]
    assert len(urls) == len(set(urls))
    return set(urls)


@pytest.mark.parametrize("seed", range(3))
def test_random_histories_agree_with_a_plain_model(lake, monkeypatch, seed):
    monkeypatch.setattr(backlog, "ROWS_A_PART", 25)
    chance, everything = random.Random(seed), [f"http://a.test/{number}" for number in range(40)]
    seen, final, attempts = set(), set(), dict.fromkeys(everything, 0)
    for turn in range(24):
        some, roll = chance.sample(everything, 9), chance.random()
        if roll < 0.35:
            see(lake, some, keyword=str(turn))
            seen |= set(some)
        elif roll < 0.7:  # a crawl asks only for what is awake
            ask(lake, some := [url for url in some if url in seen - final and attempts[url] < 2], roll < 0.55)
            attempts |= {url: attempts[url] + 1 for url in some}
            final |= set() if roll < 0.55 else set(some)
        else:
            most = chance.choice([2, 2, 3])
            assert awake(lake, LIMITS._replace(attempts=most)) == {u for u in seen - final if attempts[u] < most}
    assert awake(lake, LIMITS._replace(attempts=9)) == seen - final


def test_what_is_settled_or_rests_is_not_read_again(lake, monkeypatch):
    monkeypatch.setattr(segments, "LEAST_ROWS", 1)
    see(lake, old := [f"http://a.test/{number}" for number in range(6)])
    ask(lake, old[:3])
    for _ in range(2):
        ask(lake, old[3:], transient=True)
    assert awake(lake) == set()
    segments.refresh(lake, list(lookups.INDEXES.values()))
    see(lake, ["http://b.test/new"])
    read, usual = [], Lake._parquet
    monkeypatch.setattr(Lake, "_parquet", lambda lake, name: read.append(name) or usual(lake, name))
    with backlog.current(lake, WEB, LIMITS) as found:
        assert set(read) == {"sightings/00000001.parquet"}
    assert [part.queued for part in found.parts] == [{"a": 1}]


def test_a_flag_on_a_settled_version_rules_out_a_new_one(lake):
    see(lake, ["http://a.test/1"], screened=EXPLICIT)
    ask(lake, ["http://a.test/1"])
    assert awake(lake) == set()
    see(lake, ["http://a.test/1"], version="img2dataset", source="img2dataset")
    with backlog.current(lake, WEB, LIMITS) as found:
        rows = lake.read(found.parts[0].name, ["version", "screened"]).to_pylist()
    assert rows == [{"version": "img2dataset", "screened": EXPLICIT}]


@pytest.mark.parametrize("damaged", ["summary.json", "[0-9a-f]" * 32])
def test_a_damaged_backlog_is_made_again(lake, tmp_path, damaged):
    see(lake, ["http://a.test/1"])
    awake(lake)
    (file,) = tmp_path.glob(f"lake/_index/backlog/web/{damaged}")
    file.write_bytes(b"damaged")
    assert awake(lake) == {"http://a.test/1"}


def test_files_have_a_backlog_of_their_own(lake):
    see(lake, ["file:///a.jpg", "file:///b.jpg"], source="folder", version="1-1", size=1)
    see(lake, ["http://a.test/1"])
    ask(lake, ["file:///a.jpg"], version="1-1")
    for rows in backlog.files(lake):
        assert rows.select(["url", "size"]).to_pylist() == [{"url": "file:///b.jpg", "size": 1}]
        ask(lake, ["file:///b.jpg"], version="1-1")
    with backlog.current(lake, FILES) as found:
        assert (found.parts, lake.count("downloads")) == ([], 2)
    assert awake(lake) == {"http://a.test/1"}

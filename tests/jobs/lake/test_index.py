"""Look-ups give the rows that a scan gives, whatever state their index is in."""

import random
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from emotionet_jobs.lake import appends, runs
from emotionet_jobs.lake.commits import INDEX, Lake
from emotionet_jobs.lake.crawls import backlog
from emotionet_jobs.lake.index import lookups, segments
from emotionet_jobs.lake.index.segments import Index
from emotionet_schemas.tables import DOWNLOADS, conformed
from support.answers import ask

URLS = lookups.INDEXES["sightings", "url"]


@pytest.fixture
def lake(tmp_path):
    with runs.writing(Lake.open(tmp_path / "lake", create=True)) as lake:
        yield lake


def commit(lake, urls):
    number = lake.count("sightings")
    lake.publish("sightings", number, pa.table({"url": pa.array(urls, pa.string()), "rank": [number] * len(urls)}))


def refresh(lake, index=URLS):
    while segments.refresh(lake, [index]):
        pass


def scanned(lake, urls, stop):
    rows = (row for name in lake.files("sightings")[:stop] for row in lake.read(name, ["url", "rank"]).to_pylist())
    return [row for row in rows if row["url"] in urls]


@pytest.mark.parametrize("seed", range(4))
def test_a_look_up_equals_a_scan_through_commits_merges_rewrites_and_damage(lake, tmp_path, seed):
    chance = random.Random(seed)

    def some(count):
        return [f"http://é.test/{chance.randrange(20_000)}" for _ in range(count)]

    for _ in range(40):
        commit(lake, [*some(chance.choice([0, 1, 30, 6000])), None])
        stored = sorted((tmp_path / "lake" / INDEX).glob("*/*"))
        match chance.choice(["refresh", "refresh", "refresh", "rewrite", "damage", "nothing"]):
            case "refresh":
                refresh(lake)
            case "rewrite":
                lake.rewrite(chance.choice(lake.files("sightings")), pa.table({"url": some(500)}))
            case "damage" if stored:
                data = bytearray((file := chance.choice(stored)).read_bytes())
                data[(at := chance.randrange(len(data))) : at + 9] = chance.randbytes(9)
                file.write_bytes(data)
        urls, stop = set(some(chance.choice([1, 300]))), chance.randint(0, lake.count("sightings"))
        assert lookups.rows(lake, "sightings", "url", urls, ["url", "rank"], stop).to_pylist() == scanned(
            lake, urls, stop
        )


def test_only_the_commits_that_hold_a_key_are_read(lake):
    for number in range(16):
        commit(lake, [f"{number}/{n}" for n in range(1000)])
    refresh(lake)
    assert lookups.commits(lake, "sightings", "url", pa.array(["3/7", "12/0", "no such"])) == [3, 12]


def test_segments_stay_few_and_a_commit_is_indexed_only_a_few_times(lake):
    written = []
    index = Index("counted", "sightings", lambda _, numbers, file: written.extend(numbers), most_rows=130_000)
    for _ in range(300):
        commit(lake, ["a"])
        refresh(lake, index)
    assert len(segments.cover(lake, index, 296)) <= 8
    assert len(lake.storage.entries(f"{INDEX}/sightings")) <= 8
    assert set(written) == set(range(296))
    assert len(written) <= 3 * 300


def test_a_segment_of_commits_that_are_gone_is_dropped(lake):
    commit(lake, [str(n) for n in range(9000)])
    refresh(lake)
    lake.storage.delete(lake.file("sightings", 0))
    refresh(lake)
    commit(lake, ["new"])
    assert lookups.rows(lake, "sightings", "url", ["new"]).num_rows == 1


def test_a_repair_makes_the_indexes_of_a_whole_lake_again(study):
    study.put(a_one="C", a_two="H")
    study.do("run", "a")
    files = sorted((study.lake / INDEX).glob("*/*-*"))
    before = [file.read_bytes() for file in files]
    for file in files:
        file.write_bytes(b"damaged")
    study.do("check", "--repair")
    assert len(files) > 5 and [file.read_bytes() for file in files] == before


def test_a_changed_digit_in_the_backlog_hides_no_file(study):
    study.put(a_one="C", b_two="H")
    study.do("crawl", "a")
    assert study.begin("crawl", "b", kill_at="replace _index/backlog/files").finish().killed
    summary = study.lake / INDEX / "backlog/files/summary.json"
    assert '"sightings": 1' in summary.read_text()
    summary.write_text(summary.read_text().replace('"sightings": 1', '"sightings": 2'))
    study.do("crawl")
    assert ask(study.lake, "SELECT count(*) FROM downloads") == [(2,)]


def test_a_url_that_is_settled_while_it_rests_stays_settled(lake):
    def download(**outcome):
        appends.commit_downloads(lake, conformed(pa.Table.from_pylist([url | outcome]), DOWNLOADS))

    def queued(attempts):
        with backlog.current(lake, backlog.WEB, backlog.Limits(attempts, 1, True)) as unsettled:
            return sum(part.rows for part in unsettled.parts)

    url = {"url": "http://a.test/1", "version": "", "source": "list"}
    appends.commit_sightings(lake, pa.Table.from_pylist([url]))
    download(status="failed", transient=True, fetched_at=datetime.now(UTC))
    assert (queued(5), queued(1)) == (2, 0)
    download(status="fetched", transient=False)
    assert (queued(1), queued(5)) == (0, 0)

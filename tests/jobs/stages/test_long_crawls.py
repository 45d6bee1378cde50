"""What a long crawl needs: its journal, its rounds beside each other, and `forget` beside it. Time is sped up."""

import itertools
import shutil
import time
from collections import Counter

import pyarrow as pa
import pytest

from emotionet_jobs.cluster import session, tasks
from emotionet_jobs.lake import appends, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.crawls import backlog, journal
from emotionet_jobs.lake.packs import PackReader, image_id
from emotionet_jobs.stages.crawl import downloads, pieces, recording, rounds, searches, url_lists, web
from emotionet_schemas.tables import SIGHTINGS
from support import services
from support.loopback import PHOTO, redirect, reply
from support.mock_s3 import mock_s3
from support.one_process import Command

pytest_plugins = ["support.loopback", "support.crawls"]


@pytest.fixture
def hurried(no_jvm, monkeypatch):
    monkeypatch.setattr(recording, "_ENTRY_SECONDS", (0.04, 0.04))
    monkeypatch.setattr(downloads, "TICK_SECONDS", 0.02)
    monkeypatch.setattr(tasks, "each", lambda _, function, items, *__: list(map(function, items)))  # side by side
    return no_jvm


@pytest.fixture
def lake(tmp_path):
    return Lake.open(tmp_path / "lake", create=True)


def queue(lake, urls):
    """Leave URLs queued, as an interrupted crawl does."""
    seen = [{"url": url, "version": "", "source": "list", "crawl_id": "old"} for url in urls]
    with runs.writing(lake) as writer:
        appends.commit_sightings(writer, pa.Table.from_pylist(seen, SIGHTINGS))


def marked(site, count):
    """Serve photos whose bytes show where they came from, and return their URLs."""
    site.routes |= {f"/{n}.jpg": reply(PHOTO[:600] + f"from {site.url}/{n}".encode()) for n in range(count)}
    return [f"{site.url}/{n}.jpg" for n in range(count)]


def journalled(lake):
    found = journal.read(lake, journal.entries(lake, runs.names(lake), "downloads")).values()
    return [row for rows in found for row in rows.to_pylist()]


def holds(tmp_path, text):
    return any(text.encode() in file.read_bytes() for file in tmp_path.glob("lake/originals/*/*"))


def until(is_so):
    for _ in range(1200):
        if is_so():
            return
        time.sleep(0.05)
    raise TimeoutError


def test_a_long_crawl_of_one_host_leaves_few_commits_and_packs(hurried, sites, options, lake, monkeypatch, tmp_path):
    monkeypatch.setattr(web, "FIRST_SECONDS", 0)
    monkeypatch.setattr(rounds, "SHORT_SECONDS", 0.1)
    queue(lake, marked(site := sites(), 100))
    hurried("crawl", *options(host_rate=50), "--batch-size", 40)
    *sizes, last = [len(lake.read(name)) for name in lake.files("downloads")]
    assert sum(sizes) + last == 100 and len(sizes) >= 2 and max(*sizes, last) <= 40
    assert len(sizes) <= 11  # they double, where a commit for each round would make twenty
    assert len(list(tmp_path.glob("lake/originals/*/*"))) == len(sizes) + 1
    assert len(site.log) == 101 and site.most_within(0.5) <= 25 + 2
    hurried("check", "--lake", lake.location)


def test_a_long_search_is_one_commit_and_survives_a_kill(hurried, sites, options, rows, lake, monkeypatch):
    monkeypatch.setattr(searches, "_NOTE_SECONDS", 0)
    words = ["crawl", "--concept", "anxiety", "--source", services.commons(site := sites(), 1), *options()]
    assert Command(words, kill_at="create sightings/").begin().finish().killed
    asked = len(site.log)
    assert len(journal.entries(lake, runs.names(lake), "searches")) > 5
    hurried(*words)
    assert not [path for path in site.paths()[asked:] if not path.endswith((".jpg", ".txt"))]
    assert (lake.count("sightings"), lake.count("searches")) == (1, 1)
    assert rows("SELECT count(*) FROM downloads") == rows("SELECT count(DISTINCT url) FROM sightings") != [(0,)]


def test_a_kill_at_any_write_loses_and_doubles_nothing(hurried, sites, options, rows, lake, tmp_path):
    wanted = [*marked(site := sites(), 1), f"{site.url}/down"]
    site.routes["/down"] = reply(status=500)
    queue(lake, wanted)
    shutil.copytree(tmp_path / "lake", tmp_path / "queued")
    words, adopted = ["crawl", *options(attempts=1), "--batch-size", 4], 0
    for write in itertools.count(step=2):
        shutil.rmtree(tmp_path / "lake")
        shutil.copytree(tmp_path / "queued", tmp_path / "lake")
        if not Command(words, kill_at=write).begin().finish().killed:
            break
        safe, site.log = {row["url"] for row in journalled(lake)}, []
        adopted += bool(safe)
        Command(words).begin().finish()
        assert safe.isdisjoint(site.url + path for path in site.paths()), write
        got = pa.concat_tables(map(lake.read, lake.files("downloads"))).sort_by("url").to_pylist()
        assert [(row["url"], row["attempt"]) for row in got] == [(url, 1) for url in wanted], write
        assert list(tmp_path.glob("lake/originals/*/*")) == [tmp_path / "lake" / got[0]["pack"]], write
        assert holds(tmp_path, f"from {site.url}/0") and not list(tmp_path.glob("lake/_staging/*/journal"))
    assert adopted > 2


def test_forget_goes_ahead_of_a_live_crawl_and_reaches_its_journal(
    hurried, sites, options, rows, lake, monkeypatch, tmp_path
):
    monkeypatch.setattr(web, "FIRST_SECONDS", 999)
    monkeypatch.setattr(rounds, "SHORT_SECONDS", 999)
    kept, gone = sites(), sites()
    queue(lake, marked(kept, 5) + marked(gone, 1000))
    crawl = Command(["crawl", *options(host_rate=20)])
    crawl.start()
    until(lambda: sum(row["host"] == "127.0.0.2" for row in journalled(lake)) >= 3)
    assert lake.count("downloads") == 0
    assert "A crawl's journal holds" in hurried("check", "--lake", lake.location).output
    hurried("forget", "--domain", "127.0.0.2", "--lake", lake.location)
    asked = len(gone.log)
    assert not holds(tmp_path, f"from {gone.url}")
    assert not any(row["host"] == "127.0.0.2" for row in journalled(lake))
    parts = tmp_path.glob("lake/_index/backlog/web/" + "?" * 32)
    assert not any(gone.url in str(lake.read(f"_index/backlog/web/{part.name}")["url"].to_pylist()) for part in parts)
    assert crawl.finish().error is None and len(gone.log) == asked < 900
    assert rows("SELECT status, count(*) FROM downloads GROUP BY 1 ORDER BY 1") == [("fetched", 5), ("forgotten", 1000)]
    assert len(kept.log) == 6


def test_a_dead_runs_journal_is_seen_by_forget_and_cancel(hurried, sites, options, rows, lake, tmp_path):
    queue(lake, marked(site := sites(), 3))
    assert Command(["crawl", *options()], kill_at="create downloads/").begin().finish().killed
    copy = tmp_path / "dead"
    shutil.copytree(tmp_path / "lake", copy)
    assert Command(["cancel", "old", "--lake", copy]).begin().finish().error.startswith("the lake has nothing")
    image = image_id(PHOTO[:600] + f"from {site.url}/1".encode())
    hurried("forget", "--image", image, "--lake", lake.location)
    assert [holds(tmp_path, f"from {site.url}/{n}") for n in range(3)] == [True, False, True]
    assert rows("SELECT status FROM downloads ORDER BY url") == [("fetched",), ("forgotten",), ("fetched",)]


@pytest.mark.parametrize("small_pack_bytes", [0, 1 << 20])
def test_a_journals_damaged_bytes_are_fetched_again(
    hurried, sites, options, lake, monkeypatch, tmp_path, small_pack_bytes
):
    monkeypatch.setattr(journal, "SMALL_PACK_BYTES", small_pack_bytes)
    queue(lake, marked(site := sites(), 1))
    assert Command(["crawl", *options()], kill_at="create downloads/").begin().finish().killed
    pack = tmp_path / "lake" / journalled(lake)[0]["pack"]
    pack.write_bytes(pack.read_bytes().replace(b"from ", b"FROM "))
    if small_pack_bytes:  # it is verified as it is copied
        hurried("crawl", *options())
    else:
        assert "Damaged: originals/" in hurried("check", "--repair", *options()).output
    assert site.paths().count("/0.jpg") == 2 and "whole" in hurried("check", "--lake", lake.location).output


def test_a_repair_waits_for_its_turn_on_the_web(hurried, sites, options, lake, tmp_path):
    queue(lake, marked(site := sites(), 1))
    hurried("crawl", *options())
    next(tmp_path.glob("lake/originals/*/*")).write_bytes(b"")
    with runs.present(lake) as other, web.alone_on_the_web(other):
        repair = Command(["check", "--repair", *options()]).begin()
        assert repair.is_alive() and len(site.log) == 2
    assert repair.finish().error is None and len(site.log) == 4


def test_hands_pass_on_redirects_cookies_and_rules_and_keep_each_budget(
    hurried, sites, options, rows, lake, monkeypatch
):
    monkeypatch.setattr(session, "slots", lambda _: 5)
    monkeypatch.setattr(rounds, "SHORT_SECONDS", 0.1)
    monkeypatch.setattr(rounds, "LONG_SECONDS", 0.1)
    monkeypatch.setattr(pieces, "MANY", 4)
    shared, *others = (sites() for _ in range(5))
    assert len({pieces.bucket_of(f"127.0.0.{n}", 5) for n in range(1, 6)}) > 2
    shared.routes = {f"/{n}.jpg": reply(PHOTO, delay=0.02) for n in range(6)}
    shared.routes["/rules"] = reply(b"User-agent: *\nDisallow: /5")
    for site in others:
        site.routes = {f"/{n}": redirect(f"{shared.url}/{n}.jpg") for n in range(6)}
        site.routes["/robots.txt"] = redirect(f"{shared.url}/rules")
        site.routes["/4"] = reply(
            status=302, headers={"Location": f"{shared.url}/to{site.server_port}", "Set-Cookie": "a=b"}
        )
        shared.routes[f"/to{site.server_port}"] = redirect(f"{site.url}/back.jpg")
    queue(lake, [f"{site.url}/{n}" for site in others for n in range(6)])
    hurried("crawl", *options(connections=3, host_rate=40))
    assert rows("SELECT status, count(*) FROM downloads GROUP BY 1 ORDER BY 1") == [("blocked", 4), ("fetched", 20)]
    assert len(shared.log) == 1 + 4 + 20 and shared.most_at_once() <= 2 and shared.most_within(0.25) <= 10 + 2
    assert not any(visit.headers["Cookie"] for visit in shared.log)
    for site in others:
        assert [visit.headers["Cookie"] for visit in site.log if visit.path == "/back.jpg"] == ["a=b"]
        assert max(Counter(site.paths()).values()) == 1


def test_a_crawl_takes_the_slots_that_it_can_use(hurried, sites, options, rows, lake, monkeypatch):
    slots, held, most, play = iter([2, 2]), [], [], rounds.play

    def counted(errand, longest, hand):
        held.append(hand)
        most.append(len(held))
        assert len({bucket for each in list(held) for bucket in each.buckets}) == sum(len(h.buckets) for h in held)
        try:
            return play(errand, longest, hand)
        finally:
            held.remove(hand)

    monkeypatch.setattr(session, "slots", lambda _: next(slots, 4))  # the cluster grows
    monkeypatch.setattr(downloads, "_SLOTS_SECONDS", 0)
    monkeypatch.setattr(rounds, "play", counted)
    many = [sites() for _ in range(8)]
    queue(lake, [url for site in many for url in marked(site, 10)])
    hurried("crawl", *options(connections=2, host_rate=10), "--batch-size", 1000)
    assert max(most[:2]) == 2 and max(most) == 4
    assert [len(site.log) for site in many] == [11] * 8
    most.clear()
    queue(lake, [f"{site.url}/more.jpg" for site in many])
    hurried("crawl", *options(), "--batch-size", 1000)  # a task has connections enough for all these hosts
    assert most == [1] and rows("SELECT count(*), count(image_id) FROM downloads") == [(88, 88)]


def test_a_list_sorted_by_host_is_mixed_and_its_secrets_find_their_urls(
    hurried, sites, options, rows, listed, monkeypatch
):
    monkeypatch.setattr(url_lists, "SMALL_BYTES", 0)
    monkeypatch.setattr(url_lists, "_BYTES_A_COMMIT", 6000)
    monkeypatch.setattr(backlog, "ROWS_A_PART", 20)
    monkeypatch.setattr(pieces, "MANY", 3)
    three = [sites() for _ in range(3)]
    hurried(
        "crawl", listed(f"{site.url}/{n}.jpg?token=T{n}" for site in three for n in range(20)), *options(host_rate=25)
    )
    assert rows("SELECT count(*), count(image_id) FROM downloads") == [(60, 60)] and rows(
        "SELECT count(*) FROM sightings"
    ) == [(60,)]
    assert max(site.log[1].started for site in three) < min(site.log[-1].started for site in three)
    assert all(visit.query == {"token": f"T{visit.path[1:-4]}"} for site in three for visit in site.log[1:])


def test_a_crawl_into_s3_leaves_nothing_but_its_commits(hurried, sites, options, listed, monkeypatch):
    monkeypatch.setattr(url_lists, "SMALL_BYTES", 0)
    monkeypatch.setattr(recording, "_ENTRY_SECONDS", (5, 5))
    wanted = [f"{url}?token=T" for url in marked(sites(), 3)]
    with mock_s3() as client:
        client.create_bucket(Bucket="long-crawl")
        hurried("crawl", listed(wanted), *options()[2:], "--lake", "s3://long-crawl/lake", "--batch-size", 4)
        lake = Lake.open("s3://long-crawl/lake")
        with PackReader(lake) as packs:
            got = [packs.read(row) for name in lake.files("downloads") for row in lake.read(name).to_pylist()]
        assert len(set(got)) == len(got) == 3
        assert not [entry.path for entry in lake.storage.entries("_staging", recursive=True) if entry.is_file]


def test_a_slow_host_holds_up_neither_other_hosts_nor_the_later_stages(emotionet, sites, options, rows, listed, lake):
    slow, quick = sites(), sites()

    def once_a_face_is_annotated(handler):
        until(lambda: lake.files("annotations"))
        reply(PHOTO + b"slow")(handler)

    slow.routes["/0.jpg"] = once_a_face_is_annotated
    emotionet("run", listed([f"{slow.url}/0.jpg", f"{quick.url}/0.jpg"]), *options(deadline=90))
    assert rows("SELECT status FROM outcomes ORDER BY url") == [("duplicate",), ("annotated",)]

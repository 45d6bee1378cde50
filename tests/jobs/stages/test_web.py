"""The crawl of the web through the command, on Spark, against servers on loopback."""

import gzip
import io
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from emotionet_crawler.settings import WebSettings
from emotionet_jobs.cli.demo import PHOTOS
from emotionet_jobs.lake import appends, duckdb_views, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import PackReader
from emotionet_jobs.stages.crawl import downloads, list_files, url_lists
from emotionet_schemas.errors import UserError
from emotionet_schemas.statuses import EXPLICIT
from emotionet_schemas.tables import TABLES
from support import services
from support.bucket import read_only_bucket
from support.list_samples import shard, wat
from support.loopback import MISBEHAVIOUR, PHOTO, in_turn, misbehave, redirect, reply

pytest_plugins = ["support.loopback", "support.crawls"]


def counts(rows):
    return {table: rows(f"SELECT count(*) FROM {table}") for table in TABLES}


def start(*arguments):
    command = [Path(sys.executable).with_name("emotionet"), "crawl", *arguments]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def test_one_command_goes_from_a_concept_to_credited_faces_for_each_source(emotionet, sites, options, rows, tmp_path):
    site = sites()
    sources = [serve(site, 1, only="angst") for serve in (services.commons, services.openverse, services.searxng)]
    (tmp_path / "a.csv").write_text(
        f"url,caption,license,author\n{site.url}/a.jpg,Angst!,CC0,Ed\n{site.url}/no.jpg,cat"
    )
    (tmp_path / "a.wat.gz").write_bytes(wat(site.url, [{"path": "IMG@/src", "url": "b.jpg", "alt": "a worried man"}]))
    (tmp_path / "a.tar").write_bytes(shard([{"url": f"{site.url}/c.jpg", "caption": "my anxiety", "license": "PD"}]))
    site.routes["/commons/angst/1.jpg"] = reply((PHOTOS / "hopper.jpg").read_bytes())
    site.routes["/searxng/1.jpg"] = reply((PHOTOS / "rocket.jpg").read_bytes())
    command = ["run", *sorted(tmp_path.glob("a.*")), "--concept", "anxiety", *options()]
    command += [word for source in sources for word in ("--source", source)]
    emotionet(*command)
    assert rows("SELECT concepts, licence, author FROM expressions ORDER BY author") == [
        (["angst.n.01"], "CC BY-SA 4.0", "Ann & Bo"),
        (["angst.n.01", "anxiety.n.02", "worry.n.02"], "CC0", "Ed"),
    ]
    fetched = "SELECT source, licence, author, rank FROM sightings JOIN downloads USING (url) WHERE status = 'fetched'"
    assert sorted(rows(fetched)) == [
        ("commoncrawl", None, None, 1),
        ("commons", "CC BY-SA 4.0", "Ann & Bo", 1),
        ("img2dataset", "PD", None, 1),
        ("list", "CC0", "Ed", 2),
        ("openverse", "CC BY 2.0", "Cy", 1),
        ("searxng", None, "Di", 1),
    ]
    assert not {"/c.jpg", "/no.jpg"} & set(site.paths())
    before, visits = counts(rows), len(site.log)
    emotionet(*command)
    assert (counts(rows), len(site.log)) == (before, visits)


def test_two_executors_account_for_every_url_and_break_no_rule(sites, options, rows, listed):
    rude, shared = [misbehave(sites()) for _ in range(2)], sites()
    shared.routes = {f"/{n}.jpg": reply(PHOTO + bytes(n), delay=0.25) for n in range(4)}
    shared.routes["/robots.txt"] = reply(b"User-agent: *\nDisallow: /secret")
    expected = {site.url + path: tuple(want) for site in rude for path, (_, *want) in MISBEHAVIOUR.items()}
    for site in (*rude, shared):
        for path in ("/0.jpg", "/1.jpg", "/2.jpg", "/3.jpg", "/secret.jpg"):
            site.routes |= {} if site is shared else {path: redirect(shared.url + path)}
            expected[site.url + path] = ("blocked", "disallowed") if "secret" in path else ("fetched", None)
    expected["file:///nowhere/a.jpg"] = ("blocked", "not an http")
    settings = options(host_rate=15, deadline=1.5, max_megabytes=1, connections=3)  # so that the hosts need two tasks
    crawl = start(listed(expected), *settings, "--batch-size", "40", "--master", "local-cluster[2,1,1024]")
    assert crawl.wait() == 0, crawl.stderr.read()
    got = rows("SELECT url, status, detail FROM downloads")
    assert {url: (status, detail and detail[: len(expected[url][1] or "")]) for url, status, detail in got} == expected
    assert len(got) == len(expected)
    for site in (*rude, shared):
        assert site.paths().index("/robots.txt") == 0 and site.paths().count("/robots.txt") == 1
        assert not {"/private/a.jpg", "/private/b.jpg", "/a.gif"} & set(site.paths())
        assert site.most_within(1) <= 15 + 2  # arrivals jitter by a request on each connection
    assert shared.most_at_once() == 2 and "/secret.jpg" not in shared.paths()


def test_a_rerun_retries_transient_failures_only(emotionet, sites, options, rows, listed):
    site, paused = sites(), sites()
    site.routes = {"/flaky.jpg": in_turn(reply(status=500), reply(PHOTO)), "/down.jpg": reply(status=500)}
    paused.routes["/a.jpg"] = reply(status=429, headers={"Retry-After": "3600"})
    wanted = [f"{site.url}/{name}" for name in ("good.jpg", "flaky.jpg", "down.jpg", "gone")] + [f"{paused.url}/a.jpg"]
    for _ in range(4):
        emotionet("crawl", listed(wanted), *options(attempts=3))
    assert [site.paths().count(f"/{name}") for name in ("good.jpg", "gone", "flaky.jpg", "down.jpg")] == [1, 1, 2, 3]
    assert paused.paths() == ["/robots.txt", "/a.jpg"]
    assert rows("SELECT count(*) FROM downloads WHERE status = 'fetched'") == [(2,)]


def test_a_configured_source_may_be_private_but_not_its_results(emotionet, sites, options, rows):
    site = sites()
    command = ["crawl", "--concept", "angst", "--source", services.searxng(site, 2), *options()]
    for _ in range(2):
        with pytest.raises(UserError, match=r"2 of 2 URLs gave no image.*--allow-private-hosts"):
            emotionet(*(word for word in command if word != "--allow-private-hosts"))
    assert set(site.paths()) == {"/config", "/search"}
    emotionet(*command)
    assert rows("SELECT status, attempt FROM downloads ORDER BY attempt") == [("blocked", 1)] * 2 + [("fetched", 2)] * 2


def test_a_run_whose_source_fails_says_so(emotionet, sites, options):
    with pytest.raises(UserError, match="the source commons failed: HTTP 404"):
        emotionet("crawl", "--concept", "joy", "--source", f"commons={sites().url}", *options())


def test_secrets_are_used_but_never_stored_or_printed(emotionet, sites, options, rows, listed, tmp_path):
    site = sites()
    private = site.url.replace("//", "//me:SECRET@")
    services.searxng(site, 1)
    wanted = listed(["url\tcaption", f"{private}/a.jpg\tangst", f"{site.url}/b.jpg?X-Amz-Signature=SECRET\tangst"])
    result = emotionet("crawl", wanted, "--concept", "angst", "--source", f"searxng={private}?token=SECRET", *options())
    assert rows("SELECT status FROM downloads") == [("fetched",)] * 3
    assert {visit.path for visit in site.log if "SECRET" in visit.query.values()} == {"/b.jpg", "/config", "/search"}
    assert {visit.path for visit in site.log if visit.headers["Authorization"]} == {"/a.jpg", "/config", "/search"}
    assert "SECRET" not in result.output + str([rows(f"SELECT t::TEXT FROM {table} t") for table in TABLES])
    assert not list(tmp_path.glob("lake/_staging/*/*"))


def test_placeholders_and_flagged_images_stay_out_of_the_views(no_jvm, sites, options, rows, listed, tmp_path):
    site, words = sites(), ["joy", "anger", "fear", "pride", "shame", "awe"]
    site.routes["/real.jpg"] = reply((PHOTOS / "hopper.jpg").read_bytes())
    lines = [f"{site.url}/{word}.jpg\t{word}\t0" for word in words]
    lines += [f"{site.url}/real.jpg?w={width}\tjoy\t0" for width in range(5)]
    lines += [f"{site.url}/twice.jpg\tjoy\tUNLIKELY", f"{site.url}/twice.jpg\ta cat\tNSFW"]
    no_jvm("run", listed(["url\tcaption\tnsfw", *lines]), "--concept", "feeling", *options())
    assert rows("SELECT keywords FROM expressions") == [(["joy"],)]
    blocked = "SELECT detail, count(*) FROM outcomes WHERE status = 'blocked' GROUP BY 1 ORDER BY 1"
    assert rows(blocked) == [("a placeholder, served for many URLs", 6), (EXPLICIT, 1)]
    assert "/twice.jpg" not in site.paths()
    result = no_jvm("run", listed(["url,text,is_nsfw", f"{site.url}/real.jpg?w=3,joy,true"]), *options())
    assert "URL from 'url', caption from 'text', explicit from 'is_nsfw'" in result.output
    assert rows("FROM expressions") == [] and rows(blocked)[1] == (EXPLICIT, 6)


def test_a_deferral_is_no_attempt(no_jvm, sites, options, rows, listed):
    site = sites()
    site.routes = {f"/{number}.jpg": reply(status=429, headers={"Retry-After": "1"}) for number in range(8)}
    command = ["crawl", listed(site.url + path for path in site.routes), *options(attempts=2, max_wait=0, host_rate=20)]
    for _ in range(3):
        with pytest.raises(UserError, match="asked for a pause"):
            no_jvm(*command)
        time.sleep(1)
    asked = Counter(site.url + path for path in site.paths() if path != "/robots.txt")
    assert len(asked) < 8 and set(asked.values()) == {1}  # the URL that met the pause goes to the back
    assert dict(rows("SELECT url, max(attempt) FROM downloads GROUP BY 1 HAVING max(attempt) > 0")) == asked
    site.routes.clear()
    no_jvm(*command)
    assert rows("SELECT count(*) FROM downloads WHERE status = 'fetched'") == [(8,)]


def test_a_download_that_was_too_large_is_retried_under_a_higher_limit_only(no_jvm, sites, options, rows, listed):
    site = sites()
    site.routes["/large.jpg"] = reply(PHOTO + bytes(1 << 20))
    for megabytes in (0.5, 0.5, 2):
        no_jvm("crawl", listed([f"{site.url}/a.jpg", f"{site.url}/large.jpg"]), *options(max_megabytes=megabytes))
    large = "SELECT status FROM downloads WHERE url LIKE '%large%' ORDER BY attempt"
    assert rows(large) == [("too_large",), ("fetched",)] and site.paths().count("/large.jpg") == 2


def test_a_queued_crawl_fails_no_other_and_can_be_cancelled(no_jvm, sites, options, rows, listed, tmp_path):
    site = sites()
    with runs.writing(Lake.open(tmp_path / "lake", create=True)) as lake:  # as an interrupted crawl leaves it

        def queue():
            seen = {"version": "", "source": "list", "crawl_id": "old"}
            appends.commit_sightings(
                lake, pa.Table.from_pylist([seen | {"url": url} for url in gone], TABLES["sightings"])
            )

        gone = [f"{site.url}/gone{number}" for number in range(20)]
        queue()
    result = no_jvm("crawl", PHOTOS / "hopper.jpg", *options())
    assert site.log == [] and "20 URLs of the crawl old are still queued" in result.output
    with pytest.raises(UserError, match=r"nothing queued under the name 'olde'.*old"):
        no_jvm("cancel", "olde", "--lake", tmp_path / "lake")
    assert "Dropped 20" in no_jvm("cancel", "old", "--lake", tmp_path / "lake").output
    no_jvm("crawl", *options())
    assert site.log == [] and rows("SELECT count(*) FROM outcomes") == [(1,)]
    with runs.writing(Lake.open(tmp_path / "lake")) as lake:
        queue()
    no_jvm("crawl", listed([f"{site.url}/a.jpg"]), *options())  # its one URL is fine, whatever the others gave
    assert "/a.jpg" in site.paths()[:3] and len(site.log) == 22


def test_a_list_and_a_shard_are_read_from_s3(no_jvm, options, rows, sites, monkeypatch):
    site, list_file = sites(), io.BytesIO()
    pq.write_table(pa.table({"url": [f"{site.url}/a.jpg"]}), list_file)
    files = {"in/a.parquet": list_file.getvalue(), "in/b.tar": shard([{"url": f"{site.url}/b.jpg"}])}
    files["c.csv.gz"] = gzip.compress(f"{site.url}/c.jpg".encode())
    with read_only_bucket("lists", files, monkeypatch):
        no_jvm("crawl", "s3://lists/in/", "s3://lists/c.csv.gz", *options())
        with pytest.raises(UserError, match=r"s3://lists/d\.csv does not exist"):
            no_jvm("crawl", "s3://lists/d.csv", *options())
    assert rows("SELECT right(url, 5), status FROM downloads ORDER BY 1") == [(f"{n}.jpg", "fetched") for n in "abc"]


def test_a_large_list_gives_on_spark_what_a_small_one_gives(emotionet, sites, options, rows, tmp_path, monkeypatch):
    site, path = sites(), tmp_path / "coyo.parquet"
    captions = ["rage and fury", "a cat", "angry cat", "angry", "rage and fury", "joy"]
    urls = [f"{site.url}/{number}.jpg" for number in (0, 1, 2, 3, 0, 5)]
    columns = {"url": urls, "text": captions, "num_faces": [1, 1, 0, 1, 1, 1], "punsafe": [0, 0, 0, 0.9, 0, 0]}
    pq.write_table(pa.table(columns), path, row_group_size=2)
    query = "SELECT * EXCLUDE (seen_at, crawl_id) FROM sightings ORDER BY ALL"
    emotionet("crawl", path, "--concept", "anger", "--concept", "joy", *options())
    on_driver = rows(query)
    (tmp_path / "lake").rename(tmp_path / "small")
    monkeypatch.setattr(url_lists, "SMALL_BYTES", 0)
    monkeypatch.setattr(list_files, "_ROWS_A_PART", 2)
    emotionet("crawl", path, "--concept", "anger", *options())
    emotionet("crawl", path, "--concept", "anger", "--concept", "joy", *options())
    assert rows(query) == on_driver
    assert rows("SELECT status FROM downloads ORDER BY url") == [("fetched",), ("no_face",), ("blocked",), ("fetched",)]
    assert set(site.paths()) == {"/robots.txt", "/0.jpg", "/5.jpg"}
    monkeypatch.setattr(url_lists, "_commit_many", None)  # it is not read again
    emotionet("crawl", path, "--concept", "anger", *options())


def test_a_host_whose_crawl_delay_is_too_long_to_wait_gets_one_request_a_run(emotionet, sites, options, rows, listed):
    site = sites()
    site.routes["/robots.txt"] = reply(b"User-agent: *\nCrawl-delay: 3600")
    emotionet("crawl", listed(f"{site.url}/{number}.jpg" for number in range(3)), *options())
    assert len(site.log) == 2
    assert sorted(rows("SELECT status, transient FROM downloads")) == [("failed", True)] * 2 + [("fetched", False)]


def test_a_forgotten_domain_is_not_asked(emotionet, sites, options, rows, listed, tmp_path):
    site, forgotten = sites(), sites()
    emotionet("crawl", listed([f"{site.url}/a.jpg"]), *options())
    emotionet("forget", "--domain", "127.0.0.2", "--in-advance", "--lake", tmp_path / "lake")
    site.routes["/b.jpg"] = redirect(f"{forgotten.url}/b.jpg")
    emotionet("crawl", listed([f"{forgotten.url}/a.jpg", f"{site.url}/b.jpg", f"{site.url}/c.jpg"]), *options())
    assert forgotten.log == []
    statuses = rows("SELECT status FROM downloads ORDER BY url")
    assert statuses == [("fetched",), ("blocked",), ("fetched",), ("forgotten",)]


def test_settled_urls_and_samples_are_fetched_again_uncommitted(spark, emotionet, sites, options, listed, tmp_path):
    site = sites()
    site.routes["/changes.jpg"] = in_turn(reply(PHOTO), reply(status=404))
    (tmp_path / "a.tar").write_bytes(shard([{"url": f"{site.url}/sample.jpg"}]))
    emotionet("crawl", listed([f"{site.url}/a.jpg", f"{site.url}/changes.jpg"]), tmp_path / "a.tar", *options())
    with runs.writing(Lake.open(tmp_path / "lake")) as lake, PackReader(lake) as packs:
        wanted = duckdb_views.select(lake, "SELECT url, version FROM downloads")
        got = downloads.fetch_again(spark, lake, WebSettings(allow_private_hosts=True, host_rate=1000), wanted)
        bytes_of = {row["url"].removeprefix(site.url): row["pack"] and packs.read(row) for row in got}
        assert bytes_of == {"/a.jpg": PHOTO, "/changes.jpg": None, "/sample.jpg": PHOTO}
        assert len(lake.files("downloads")) == 1


def test_a_kill_and_a_race_end_with_one_row_a_url(emotionet, sites, options, rows, listed):
    site = sites()
    site.routes = {f"/{number}.jpg": reply(PHOTO + bytes(number), delay=0.05) for number in range(40)}
    command = [listed(site.url + path for path in site.routes), *options(), "--batch-size", "10"]
    victim = start(*command)
    while len(site.log) < 15:
        assert victim.poll() is None, victim.stderr.read()
        time.sleep(0.02)
    kill = subprocess.Popen(["sh", "-c", f"sleep 0.3; kill -9 {victim.pid}"])
    emotionet("crawl", *command)  # it waits for the other run, which dies meanwhile
    assert (kill.wait(), victim.wait()) == (0, -9)
    assert rows("SELECT count(*), count(DISTINCT image_id), max(attempt) FROM downloads") == [(40, 40, 1)]
    assert len(site.log) <= 40 + 2 + 13  # robots.txt for each run, and what was under way or not yet in the journal

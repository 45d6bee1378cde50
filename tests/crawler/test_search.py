"""The search sources, against stand-ins on loopback."""

import json
import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emotionet_crawler.download import budgets
from emotionet_crawler.failures import Failure
from emotionet_crawler.settings import WebSettings
from emotionet_crawler.sources.paging import SERVICES, Position, advance, api_of
from emotionet_jobs.lake import duckdb_views, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.stages.crawl import searches
from emotionet_schemas.errors import UserError
from support import services
from support.loopback import api, in_turn, reply

pytest_plugins = ["support.loopback"]
QUICK = WebSettings(host_rate=1000)


def found(source, limit=1000):
    with api_of(source, QUICK) as client:
        return advance(client, "joy", Position(), limit)


@pytest.fixture
def empty_lake(tmp_path):
    with runs.writing(Lake.open(tmp_path / "lake", create=True)) as lake:
        yield lake


def search(lake, source, limit=100, keywords=("joy",)):
    return searches.search(lake, api_of(source, QUICK), {word: ["joy.n.01"] for word in keywords}, limit, "c")


def column(lake, query):
    return duckdb_views.select(lake, query)[0].to_pylist()


def test_commons_is_read_in_rank_order_with_plain_credits(sites):
    site = sites()
    hits, end, failure = found(services.commons(site, 120))
    assert [hit.url for hit in hits] == [f"{site.url}/commons/joy/{rank}.jpg" for rank in range(1, 121)]
    assert (hits[0].author, hits[0].licence, end.cursor, failure) == ("Ann & Bo", "CC BY-SA 4.0", None, None)
    assert site.paths() == ["/w/api.php"] * 3


def test_a_keyword_of_two_concepts_counts_its_results_once(sites, empty_lake, capsys):
    searches.search(empty_lake, api_of(services.commons(sites(), 3), QUICK), {"joy": ["a.n.01", "b.n.01"]}, 100, "c")
    assert "has given 3 results" in capsys.readouterr().err


def test_recorded_replies_of_commons_are_merged_across_a_split_batch(sites, shared):
    site = sites()
    names = ("continuation_1", "continuation_2", "continuation_3", "search_2026_trimmed")
    texts = [(shared / f"replies/commons_{name}.json").read_text() for name in names]
    answers = [reply(re.sub(r"https?://[\w.]+", site.url, text).encode()) for text in texts]
    site.routes["/w/api.php"] = in_turn(*answers, api(lambda _: {"error": {"code": "cirrussearch-offset-too-large"}}))
    hits, end, failure = found(f"commons={site.url}/w/api.php")
    assert (len(hits), end.cursor, failure) == (11, None, None)
    assert all(hit.licence and hit.page and "utm_" not in hit.url and "<" not in (hit.author or "") for hit in hits)
    assert site.log[1].query["gucontinue"] == json.loads(texts[0])["continue"]["gucontinue"]
    assert "gucontinue" not in site.log[3].query


def test_the_older_versions_of_a_lone_file_are_not_walked(sites):
    site = sites()
    page = {"pageid": 1, "imageinfo": [{"url": f"{site.url}/a.jpg"}]}
    lone = {"continue": {"iistart": "2020", "continue": "||"}, "query": {"pages": [page]}}
    site.routes["/w/api.php"] = api(lambda query: {"batchcomplete": True} if "gsroffset" in query else lone)
    assert len(found(f"commons={site.url}")[0]) == 1
    assert len(site.log) == 2


@pytest.mark.parametrize("code", ["maxlag", "cirrussearch-too-busy-error"])
def test_an_overloaded_wiki_is_waited_out(sites, monkeypatch, code):
    monkeypatch.setattr(budgets, "_FIRST_BACKOFF", 0.3)
    site = sites()
    source = services.commons(site, 1)
    site.routes["/w/api.php"] = in_turn(api(lambda _: {"error": {"code": code}}), site.routes["/w/api.php"])
    assert len(found(source)[0]) == 1
    assert site.log[1].started >= site.log[0].answered + 0.3


def test_openverse_stops_at_its_depth_and_leaves_out_mature_results(sites):
    site = sites()
    hits, _, failure = found(services.openverse(site, 1000))
    assert (len(hits), hits[0].licence, failure) == (240, "CC BY 2.0", None)
    assert {visit.query["mature"] for visit in site.log} == {"false"}


def test_searxng_searches_safely_and_ends_when_pages_repeat(sites):
    site = sites()
    site.routes["/search"] = api(lambda _: {"results": [{"img_src": f"{site.url}/a.jpg"}, {"title": "no image"}]})
    hits, end, _ = found(f"searxng={site.url}/")
    assert (len(hits), end.cursor) == (1, None)
    assert {visit.query["safesearch"] for visit in site.log[1:]} == {"2"}


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (reply(status=403), "search.formats"),
        (reply(status=500), "HTTP 500"),
        (reply(b"<html>"), "not the API's JSON"),
        (reply(b"[" * 100_000), "not the API's JSON"),
        (api(lambda _: {"results": [], "unresponsive_engines": [["bing", "timeout"]]}), "bing: timeout"),
    ],
)
def test_a_failed_source_is_not_an_empty_one(sites, empty_lake, answer, cause):
    site = sites()
    site.routes["/search"] = answer
    assert cause in search(empty_lake, f"searxng={site.url}", keywords="abcdefgh")
    assert column(empty_lake, "SELECT status FROM searches") == ["failed"] * 3
    assert search(empty_lake, services.searxng(site, 0), keywords="abcdefgh") is None
    assert column(empty_lake, "SELECT count(*) FROM searches WHERE status = 'exhausted'") == [8]


def test_searxng_asks_only_engines_with_safe_search(sites):
    site = sites()
    source = services.searxng(site, 0)
    first = [{"img_src": f"{site.url}/{name}.jpg", "engines": [name]} for name in ("qwant images", "pinterest")]
    site.routes["/search"] = api(lambda query: {"results": first if query["pageno"] == "1" else []})
    assert [hit.url for hit in found(source)[0]] == [f"{site.url}/qwant images.jpg"]
    asked = [(visit.query.get("engines"), visit.query.get("categories")) for visit in site.log[1:]]
    assert asked == [("bing images,qwant images,one page", None), ("bing images,qwant images", None)]
    site.routes["/config"] = api(lambda _: {"engines": services.ENGINES[3:]})
    assert "none of its image engines has safe search" in found(source)[2].detail


@pytest.mark.parametrize(("silent", "exhausted"), [(1, True), (3, False)])
def test_a_search_ends_when_the_engines_that_answer_have_no_more(sites, silent, exhausted):
    site = sites()
    source = services.searxng(site, 0)
    suspended = [[engine["name"], "Suspended: CAPTCHA"] for engine in services.ENGINES[:silent]]
    site.routes["/search"] = api(lambda _: {"results": [], "unresponsive_engines": suspended})
    _, end, failure = found(source)
    assert (end.cursor is None, failure is None) == (exhausted, exhausted)


@pytest.mark.parametrize(
    ("name", "width", "thumbnail"),
    [
        ("A.jpg", 960, "500px-A.jpg"),
        ("A.JPG", 500, "330px-A.JPG"),
        ("A%2C_b.png", 300, "250px-A%2C_b.png"),
        ("A.jpg", 4000, "960px-A.jpg"),
        ("A.jpg", None, "500px-A.jpg"),
        ("A.tif", 800, "lossy-page1-500px-A.tif.jpg"),
        ("%C3%A9" * 80 + ".jpg", 800, "500px-thumbnail.jpg"),
    ],
    ids=range(7),
)
def test_wikimedias_originals_are_never_asked_for(name, width, thumbnail):
    original = f"https://upload.wikimedia.org/wikipedia/commons/4/4a/{name}"
    about = {"thumburl": f"{original}?utm_content=thumbnail_unscaled", "url": original, "width": width}
    answers = {
        "commons": {"batchcomplete": True, "query": {"pages": [{"imageinfo": [about]}]}},
        "openverse": {"results": [about]},
        "searxng": {"results": [{"img_src": original, "resolution": f"{width} x 600"}], "engines": services.ENGINES},
    }
    for source, answer in answers.items():
        [hit] = SERVICES[source].page(lambda *_, answer=answer: answer, "joy", {}).hits
        assert hit.url == f"https://upload.wikimedia.org/wikipedia/commons/thumb/4/4a/{name}/{thumbnail}"


def test_a_search_continues_where_it_stopped(sites, empty_lake):
    site = sites()
    source = services.commons(site, 130)
    works = site.routes["/w/api.php"]
    site.routes["/w/api.php"] = in_turn(works, reply(status=400), works)
    for limit, results in [(70, 50), (70, 70), (70, 70), (500, 130), (900, 130)]:
        search(empty_lake, source, limit)
        assert column(empty_lake, "SELECT rank FROM sightings ORDER BY rank") == list(range(1, results + 1))
    assert [visit.query.get("gsroffset") for visit in site.log] == [None, "50", "50", "50", "100"]
    assert column(empty_lake, "SELECT status FROM searches ORDER BY results") == ["failed", "limit", "exhausted"]


def test_a_long_retry_after_outlasts_the_run(sites, empty_lake):
    site = sites()
    site.routes["/search"] = reply(status=429, headers={"Retry-After": "3600"})
    for _ in range(2):
        assert "deferred until" in search(empty_lake, f"searxng={site.url}", keywords="ab")
    assert site.paths().count("/search") == 1


def test_public_services_keep_their_own_pace_whatever_the_settings():
    assert 60 / api_of("openverse", QUICK).budget.gap < 20
    assert 60 / api_of("Commons", QUICK).budget.gap < 200


def test_requests_to_a_service_are_spaced(sites):
    site, started = sites(), time.time()
    with api_of(services.commons(site, 150), WebSettings(host_rate=10)) as client:
        advance(client, "joy", Position(), 150)
    assert site.log[2].started >= started + 0.2


@pytest.mark.parametrize(
    ("source", "cause"),
    [("flickr", "choose from commons"), ("searxng", "needs the address"), ("searxng=localhost", "not an http")],
)
def test_a_wrong_source_is_explained(source, cause):
    with pytest.raises(UserError, match=cause):
        api_of(source, QUICK)


KEYS = """query pages imageinfo index pageid url thumburl extmetadata Artist value continue iistart gsroffset error code
    batchcomplete results page_count license mature img_src unresponsive_engines engines engine width resolution"""
names = st.sampled_from(KEYS.split())
trees = st.recursive(
    st.none() | st.integers() | st.sampled_from(["", "x", "\ud800", "<b>&#99999999;"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=5),
)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.dictionaries(names, trees, max_size=5))
def test_any_json_is_a_page_or_a_failure(answer):
    def ask(_, beside=""):
        return {"engines": services.ENGINES} if beside else answer

    for service in SERVICES.values():
        try:
            hits = service.page(ask, "joy", {}).hits
        except Failure as failure:
            assert failure.detail.encode()
        else:
            assert all(hit.url.encode() for hit in hits)

"""Politeness and limits, against real HTTP on loopback. No JVM."""

import base64
import email.utils
import pickle
import shutil
import socket
import ssl
import subprocess
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emotionet_crawler import urls
from emotionet_crawler.download.addresses import is_public
from emotionet_crawler.download.budgets import Budget, budget_name, retry_after
from emotionet_crawler.download.client import normalised
from emotionet_crawler.download.downloader import Downloader
from emotionet_crawler.download.frontier import Frontier, Request
from emotionet_crawler.download.robots import Robots, refusing_tag
from emotionet_crawler.failures import PRIVATE, Failure
from emotionet_crawler.settings import WebSettings
from support.loopback import PHOTO, in_turn, raw, redirect, reply, reset

pytest_plugins = ["support.loopback"]
seeded = settings(derandomize=True, deadline=None, database=None)


def download(wanted, frontier=None, **changes):
    """Download with no host refused. Results are in order of arrival."""
    chosen, results = WebSettings(**{"allow_private_hosts": True, "host_rate": 1000} | changes), {}
    with Downloader(frontier or Frontier(), chosen) as downloader:
        downloader.add(Request(url, normalised(url)) if isinstance(url, str) else url for url in wanted)
        while downloader.has_work:
            for request, result in downloader.advance():
                assert request.url not in results
                results[request.url] = result
            diverted, downloader.diverted = downloader.diverted, []
            downloader.add(diverted)
    return results


def photos_of(site, count):
    return [f"{site.url}/{number}.jpg" for number in range(count)]


@pytest.mark.parametrize(
    "address",
    """127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 192.0.0.192 224.0.0.1
    255.255.255.255 ::1 :: fe80::1%eth0 fd00::1 fec0::1 ff02::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a00:1
    2002:a00:1::1""".split(),  # noqa: SIM905
)
def test_an_address_off_the_open_internet_is_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize("address", ["8.8.8.8", "172.32.0.1", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"])
def test_an_address_on_the_open_internet_is_public(address):
    assert is_public(address)


def test_loopback_is_refused_however_it_is_spelt(sites):
    site = sites()
    wanted = [f"http://{host}:{site.server_port}/a.jpg" for host in ("127.0.0.1", "localhost", "2130706433", "127.1")]
    results = download(wanted, allow_private_hosts=False)
    assert {(results[url].status, results[url].detail) for url in wanted} == {("blocked", PRIVATE)}
    assert site.log == []


def test_a_redirect_to_a_private_address_is_refused(sites, monkeypatch):
    outside, inside = sites(), sites()
    monkeypatch.setattr("emotionet_crawler.download.client.is_public", lambda address: address == "127.0.0.1")
    outside.routes["/0.jpg"] = redirect(f"{inside.url}/a.jpg")
    [result] = download(photos_of(outside, 1), allow_private_hosts=False).values()
    assert result.detail == f"{PRIVATE}, after a redirect"
    assert inside.log == []


def test_a_host_keeps_one_budget_when_others_redirect_to_it(sites):
    first, second, shared = sites(), sites(), sites()
    shared.routes = {f"/{number}.jpg": reply(PHOTO, delay=0.15) for number in range(6)}
    for site in (first, second):
        site.routes = {path: redirect(shared.url + path) for path in shared.routes}
    results = download([url for site in (first, second, shared) for url in photos_of(site, 6)], host_rate=20)
    assert list(results.values()) == [PHOTO] * 18
    assert shared.most_at_once() == 2
    assert shared.paths().count("/robots.txt") == 1


def test_the_rate_holds_across_batches_on_reused_connections(sites):
    site, frontier = sites(), Frontier()
    started = time.time()
    for batch in range(3):
        download(photos_of(site, 15)[batch::3], frontier, host_rate=20)
        frontier.trim(1)
        frontier = pickle.loads(pickle.dumps(frontier))
    assert all(visit.started >= started + number / 20 for number, visit in enumerate(site.log))
    assert len(site.log) == 16
    assert len({visit.client_port for visit in site.log}) <= 6


def test_robots_txt_may_redirect_to_another_host_and_still_governs_its_own(sites):
    site, other = sites(), sites()
    site.routes["/robots.txt"] = redirect(f"{other.url}/rules")
    other.routes["/rules"] = reply(b"\xef\xbb\xbfUser-agent: EmotioNet\nDisallow: /0\n\nUser-agent: *\nDisallow: /")
    results = download(photos_of(site, 2) + photos_of(other, 1))
    assert results[f"{site.url}/0.jpg"].status == "blocked"
    assert results[f"{site.url}/1.jpg"] == results[f"{other.url}/0.jpg"] == PHOTO


@pytest.mark.parametrize(
    ("answer", "allowed"),
    [
        (reply(status=403), True),
        (redirect("/robots.txt"), True),
        (reply(status=503), False),
        (reply(status=429, headers={"Retry-After": "0"}), False),
        (reset, False),
        (reply(b"#" * 500_000 + b"\nUser-agent: *\nDisallow: /\n" + b"#" * 500_000), False),
    ],
)
def test_what_a_robots_txt_that_is_missing_unreachable_or_huge_allows(sites, answer, allowed):
    site = sites()
    site.routes["/robots.txt"] = answer
    [result] = download(photos_of(site, 1)).values()
    assert (result == PHOTO) == ("/0.jpg" in site.paths()) == allowed


def test_links_from_common_crawl_obey_its_crawlers_rules_too(sites):
    site = sites()
    site.routes["/robots.txt"] = reply(b"User-agent: CCBot\nDisallow: /")
    plain, linked = photos_of(site, 2)
    results = download([plain, Request(linked, linked, also_as="CCBot")])
    assert (results[plain], results[linked].status) == (PHOTO, "blocked")


def test_crawl_delay_slows_a_host(sites):
    site = sites()
    site.routes["/robots.txt"] = reply(b"User-agent: *\nCrawl-delay: 0.2")
    started = time.time()
    download(photos_of(site, 3))
    assert site.log[3].started >= started + 0.6


def test_retry_after_pauses_the_whole_host(sites):
    site = sites()
    site.routes["/0.jpg"] = in_turn(reply(status=429, headers={"Retry-After": "1"}), reply(PHOTO))
    assert list(download(photos_of(site, 3), host_connections=1).values()) == [PHOTO] * 3
    assert site.log[2].started >= site.log[1].answered + 1


def test_a_long_pause_defers_the_hosts_urls_unasked(sites):
    site = sites()
    site.routes["/0.jpg"] = reply(status=503, headers={"Retry-After": email.utils.formatdate(time.time() + 3600)})
    results = download(photos_of(site, 5), host_connections=1)
    assert site.paths() == ["/robots.txt", "/0.jpg"]
    assert [result.transient and result.retry_at > time.time() + 3000 for result in results.values()] == [True] * 5


def test_a_slow_host_holds_up_no_other_and_is_given_up(sites):
    slow, quick, also_quick = sites(), sites(), sites()
    slow.routes = {f"/{number}.jpg": raw(b"HTTP/1.1 200 OK\r\n\r\n", b"x", 0.05) for number in range(30)}
    results = download(photos_of(slow, 30) + photos_of(quick, 30) + photos_of(also_quick, 5), deadline=0.5)
    assert list(results.values())[:35] == [PHOTO] * 35
    assert len(slow.log) <= 11
    assert "timed out 8 times in a row" in results[f"{slow.url}/29.jpg"].detail


def test_quick_hosts_go_on_while_a_downloader_waits_for_its_last_answer(sites):
    slow, quick, released, settled = sites(), sites(), threading.Event(), []
    slow.routes["/0.jpg"] = lambda handler: (released.wait(20), reply(PHOTO)(handler))
    chosen = WebSettings(allow_private_hosts=True, host_rate=1000, host_connections=1)
    with Downloader(Frontier(), chosen) as downloader:
        downloader.add(Request(url, url) for url in photos_of(slow, 3) + photos_of(quick, 1))
        while not settled or len(slow.log) < 2:
            settled += downloader.advance()
        downloader.wind_down()
        downloader.add(Request(url, url) for url in photos_of(quick, 9)[1:])
        while downloader.has_work:
            settled += downloader.advance()
            if len(settled) == 9:
                released.set()
    assert [request.url for request, _ in settled] == photos_of(quick, 9) + photos_of(slow, 1)
    assert [request.url for request in downloader.unsettled()] == photos_of(slow, 3)[1:]


def test_trimming_keeps_the_hosts_that_are_paused_awaited_or_recent():
    times = {"paused": time.time() + 99, "recent": 3, "old": 2, "awaited": 1}
    frontier = Frontier({name: Budget(1, 1, next_at=at) for name, at in times.items()})
    frontier.robots = {"http://old": Robots(), "http://recent": Robots(), "http://awaited": None}
    frontier.trim(2)
    assert (set(frontier.budgets), set(frontier.robots)) == (set(times) - {"old"}, {"http://recent", "http://awaited"})


def test_a_mirror_is_tried_when_the_url_fails(sites):
    site = sites()
    assert download([Request("key", f"{site.url}/gone", mirror=f"{site.url}/a.jpg")]) == {"key": PHOTO}


def test_a_dead_mirror_does_not_make_a_passing_failure_final(sites):
    site, mirror = sites(), sites()
    site.routes["/busy.jpg"] = reply(status=500)
    results = download(Request(name, f"{site.url}/{name}", f"{mirror.url}/gone") for name in ("busy.jpg", "gone"))
    assert {name: (failure.detail, failure.transient) for name, failure in results.items()} == {
        "busy.jpg": ("HTTP 500 Internal Server Error", True),
        "gone": ("HTTP 404 Not Found", False),
    }


def test_a_url_that_was_put_off_stays_so_when_its_mirror_is_dead(sites):
    paused = Budget(1, 0, next_at=time.time() + 3600)
    wanted = Request("key", f"{sites().url}/a.jpg".replace("127.0.0.1", "localhost"), f"{sites().url}/gone")
    failure = download([wanted], Frontier({"localhost": paused}))["key"]
    assert (failure.detail, failure.transient, failure.retry_at) == (paused.deferral().detail, True, paused.next_at)


def test_a_password_goes_to_its_own_host_only_and_the_agent_is_honest(sites):
    site, other = sites(), sites()
    site.routes["/0.jpg"] = reply(status=302, headers={"Location": f"{other.url}/é.jpg".encode().decode("latin-1")})
    download([site.url.replace("//", "//me:pw@") + "/0.jpg"], contact="me@example.org")
    assert site.log[1].headers["Authorization"] == f"Basic {base64.b64encode(b'me:pw').decode()}"
    assert (other.log[1].path, other.log[1].headers["Authorization"]) == ("/%C3%A9.jpg", None)
    agent = other.log[0].headers["User-Agent"]
    assert agent.startswith("emotionet/") and "me@example.org" in agent


def test_a_closed_port_is_a_transient_failure():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        [result] = download([f"http://127.0.0.1:{unused.getsockname()[1]}/a.jpg?key=secret"]).values()
    assert (result.status, result.detail, result.transient) == ("failed", "connection refused", True)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_checks_the_certificate_and_its_name_and_keeps_the_deadline(sites, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    site, misnamed = sites(tls=tls), sites(tls=tls)
    site.routes["/1.jpg"] = raw(b"HTTP/1.1 200 OK\r\n\r\n", b"x", 0.05)
    assert "bad TLS certificate" in download(photos_of(site, 1))[f"{site.url}/0.jpg"].detail
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    results = download(photos_of(site, 2) + photos_of(misnamed, 1), deadline=1)
    assert results[f"{site.url}/0.jpg"] == PHOTO
    assert results[f"{site.url}/1.jpg"].detail.startswith("timed out")
    assert "mismatch" in results[f"{misnamed.url}/0.jpg"].detail
    proxy = sites()
    monkeypatch.setattr("emotionet_crawler.download.client.is_public", lambda address: address != "127.0.0.3")
    results = download(photos_of(site, 2) + photos_of(misnamed, 1), deadline=1, proxy=proxy.url)
    assert results[f"{site.url}/0.jpg"] == PHOTO and site.url.removeprefix("https://") in proxy.paths()
    assert "timed out" in results[f"{site.url}/1.jpg"].detail and "mismatch" in results[f"{misnamed.url}/0.jpg"].detail


def test_wikimedias_domains_share_one_budget_that_no_setting_raises():
    [name] = {budget_name(host) for host in ("upload.wikimedia.org", "thumb.wikimedia.org", "en.wikipedia.org")}
    budget = Budget.of(name, WebSettings(host_connections=50, host_rate=1000))
    budget.charge(25_000_000 // 8, started=100)
    assert (budget.connections, budget.next_at) == (2, 101) and 60 / budget.gap < 200
    assert budget_name("notwikimedia.org") != name


@pytest.mark.parametrize(
    ("headers", "rule"),
    [
        (["noai, max-image-preview:large"], "noai"),
        (["max-snippet: 5", "NONE"], "none"),
        (["max-image-preview: none"], None),
        (["googlebot: nofollow, noindex"], None),
        (["googlebot: nofollow, emotionet: noimageai"], "noimageai"),
        (["unavailable_after: Friday, 25 Jun 2100 15:00:00 GMT, noindex"], "noindex"),
    ],
)
def test_x_robots_tag(headers, rule):
    assert refusing_tag(headers) == rule


NAMES = "api_key X-Amz-Signature sessionToken sasToken privateKey __token__ session_id PHPSESSID hmac rlkey oAuth pwd"


@pytest.mark.parametrize(
    "url",
    [
        *(f"http://h/a.jpg?w=1&{name}=SECRET&b=1" for name in NAMES.split()),
        "https://me:SECRET@h/a",
        "ftp://SECRET@h",
        "https://me:SECRET/SECRET@h/a@2x.jpg",
        "https://me:12/SECRET?#@h.test/a.jpg",
        "http://h/a.jpg?hdnts=exp=1~acl=/*~hmac=SECRET",
        "http://h/exp=1~hmac=SECRET/a.jpg",
        "http://h/resize?url=https%3A%2F%2Fb.test%2Fa.jpg%3Ftoken%3DSECRET&w=1",
        "http://h/resize?u=https%253A%252F%252Fme%253ASECRET%2540b.test%252Fa.jpg",
        "http://h/fetch/https%3A%2F%2Fb.test%2Fa.jpg%3Ftoken%3DSECRET",
        "http://h/a.jpg?any=k3J9xSECRETq8Lm2Zp0Wv7",
    ],
)
def test_secrets_leave_a_url(url):
    stored = urls.without_secrets(url)
    assert "SECRET" not in stored and urls.lacks_secrets(stored) and urls.without_secrets(stored) == stored


@pytest.mark.parametrize(
    "url",
    [
        "http://h:8080/a@2x.jpg?keyword=joy&author=Ann&design=3&passport=no&turkey=1&v=1699999999123456789012",
        "http://localhost:80/@ann.test/a.jpg",
        "https://h.test/images?q=tbn:ANd9GcR3xk2LmP9zq8Wv7Jt0&id=d41d8cd98f00b204e9800998ecf8427e",
        "https://h.test/p/AF1QipPw9k3J9xq8Lm2Zp0Wv7AF1QipSig9k3J9xq8Lm2Zp0Wv7=s680-w680",
        "https://h.test/_next/image?u=https%3A%2F%2Fb.test%2Fd41d8cd98f00b204e9800998ecf8427e%3Fw%3D3",
    ],
)
def test_what_only_names_a_picture_is_kept(url):
    assert urls.without_secrets(url) == url


def test_a_password_with_a_slash_is_sent(sites):
    site = sites()
    assert list(download([site.url.replace("//", "//me:p/w@") + "/0.jpg"]).values()) == [PHOTO]
    assert site.log[1].headers["Authorization"] == f"Basic {base64.b64encode(b'me:p/w').decode()}"


def test_a_cookie_lasts_for_one_chain_of_redirects_and_stays_with_its_host(sites):
    site, other = sites(), sites()
    gate = reply(status=302, headers=[("Set-Cookie", "a=1"), ("Set-Cookie", "b=2; Path=/"), ("Location", "/0.jpg")])
    onward = redirect(f"{other.url}/0.jpg")
    site.routes["/0.jpg"] = lambda handler: (onward if handler.headers["Cookie"] == "a=1; b=2" else gate)(handler)
    assert list(download(photos_of(site, 2), host_connections=1).values()) == [PHOTO] * 2
    assert [visit.path for visit in site.log + other.log if visit.headers["Cookie"]] == ["/0.jpg"]


def test_a_proxy_carries_only_what_the_guard_lets_through(sites, monkeypatch):
    proxy, outside, inside = sites(), sites(), sites()
    real = socket.getaddrinfo

    def resolve(host, *more, **named):
        if host.endswith(".test"):
            raise socket.gaierror
        return real(host, *more, **named)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr("emotionet_crawler.download.client.is_public", lambda address: address == "127.0.0.2")
    proxy.routes["/sneak.jpg"] = redirect(f"{inside.url}/a.jpg")
    wanted = [f"{outside.url}/a.jpg", f"{outside.url}/sneak.jpg", f"{inside.url}/a.jpg", "http://unknown.test/a.jpg"]
    through = {"allow_private_hosts": False, "proxy": proxy.url.replace("//", "//me:pw@")}
    good, sneak, private, unknown = map(download(wanted, **through).get, wanted)
    assert (good, sneak.status, private.status, outside.log, inside.log) == (PHOTO, "blocked", "blocked", [], [])
    assert "proxy_refuses_private_hosts" in unknown.detail
    assert {visit.headers["Host"] for visit in proxy.log} == {outside.url.removeprefix("http://")}
    assert proxy.log[0].headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'me:pw').decode()}"
    trusting = download(wanted[2:], proxy_refuses_private_hosts=True, **through)
    assert (trusting[wanted[2]].status, trusting[wanted[3]]) == ("blocked", PHOTO)


def test_urls_that_differ_in_a_key_stay_apart_and_others_stay_whole():
    assert urls.without_secrets("http://h/?key=a.jpg") != urls.without_secrets("http://h/?key=b.jpg")
    assert urls.without_secrets(url := "http://h/a@2x.jpg?monkey=1&w=3") == url


@seeded
@given(st.lists(st.sampled_from([*"/@:?&=#[]%. é\n\\", "http://", "key=", "h", "80", "hidden"])).map("".join))
def test_any_text_is_a_url_with_a_host_or_a_failure(text):
    stored = urls.without_secrets(f"http://{text}")
    assert urls.without_secrets(stored) == stored
    try:
        target = normalised(f"http://{text}")
    except Failure as failure:
        assert failure.detail == "malformed address"
    else:
        assert urls.host_of(urls.origin_of(target)) == urls.host_of(target) is not None


@seeded
@given(st.text() | st.from_regex(r"[0-9]{1,400}|Mon, [0-9]{1,2} Jan [0-9]{1,9} 00:00:00 [+-][0-9]{4}", fullmatch=True))
def test_any_retry_after_is_a_bounded_wait_or_none(header):
    assert 0 <= (retry_after(header) or 0) <= 7 * 24 * 3600

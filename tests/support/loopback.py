"""A web server on loopback that behaves, or misbehaves, as a test tells it to, and logs what it is asked.

Tests name it as a plugin, for `sites`. It asserts nothing: PYTEST_DONT_REWRITE.
"""

import gzip
import itertools
import json
import select
import socket
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from emotionet_jobs.cli.demo import PHOTOS

PHOTO = (PHOTOS / "collins.jpg").read_bytes()


@dataclass
class Visit:
    path: str
    query: dict
    headers: dict
    client_port: int
    started: float
    answered: float | None = None


class Site(ThreadingHTTPServer):
    """`routes` maps a path to a function of the handler. Any other .jpg is a photo, and the rest is missing."""

    request_queue_size = 256

    def __init__(self, host="127.0.0.1", tls=None):
        super().__init__((host, 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{host}:{self.server_port}"
        self.routes, self.log = {}, []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients hang up on this server all the time."""

    def paths(self):
        return [visit.path for visit in self.log]

    def most_at_once(self):
        spans = [(visit.started, visit.answered or visit.started) for visit in self.log]
        return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)

    def most_within(self, seconds):
        starts = [visit.started for visit in self.log]
        return max(sum(first <= start < first + seconds for start in starts) for first in starts)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        parts = urlsplit(self.path)
        self.visit = Visit(parts.path, dict(parse_qsl(parts.query)), self.headers, self.client_address[1], time.time())
        self.server.log.append(self.visit)
        usual = reply(PHOTO) if parts.path.endswith(".jpg") else reply(status=404)
        self.server.routes.get(parts.path, usual)(self)

    def do_CONNECT(self):
        """Be a proxy, for loopback only."""
        self.server.log.append(Visit(self.path, {}, self.headers, self.client_address[1], time.time()))
        host, port = self.path.split(":")
        self.close_connection = True
        if host.startswith("127."):
            with socket.create_connection((host, int(port))) as far:
                self.wfile.write(OK + b"\r\n")
                other = {far: self.connection, self.connection: far}
                while data := (near := select.select(other, [], [])[0][0]).recv(65536):
                    other[near].sendall(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def sites():
    """Make servers, each on a loopback address of its own and so with a budget of its own."""
    made = []

    def make(**options):
        try:
            made.append(Site(f"127.0.0.{len(made) + 1}", **options))
        except OSError:
            pytest.skip("this system has only one loopback address")
        return made[-1]

    yield make
    for site in made:
        site.shutdown()
        site.server_close()


def reply(body=b"", status=200, headers=(), delay=0):
    def answer(handler):
        time.sleep(delay)
        handler.visit.answered = time.time()
        handler.send_response(status)
        for name, value in headers.items() if isinstance(headers, dict) else headers:
            handler.send_header(name, value)
        handler.send_header("Content-Length", len(body))
        handler.end_headers()
        handler.wfile.write(body)

    return answer


def redirect(location):
    return reply(status=302, headers={"Location": location})


def in_turn(*answers):
    """Give these answers one after another, and the last from then on."""
    turns = itertools.chain(answers, itertools.repeat(answers[-1]))
    return lambda handler: next(turns)(handler)


def api(function):
    """Answer with the JSON that a function makes of the query."""
    return lambda handler: reply(json.dumps(function(handler.visit.query)).encode())(handler)


def raw(start, repeated=b"", pause=0):
    """Send bytes as they are, then others for as long as the client listens."""

    def answer(handler):
        handler.close_connection = True
        with suppress(OSError):
            handler.wfile.write(start)
            while repeated:
                handler.wfile.write(repeated)
                time.sleep(pause)

    return answer


def reset(handler):
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    handler.close_connection = True
    socket.close(handler.connection.detach())


OK = b"HTTP/1.1 200 OK\r\n"
ROBOTS = b"User-agent: *\nAllow: /\nDisallow: /private/\nDisallow: /*.gif$\nAllow: /private/open\n"
# Each path's answer, with the status and the start of the detail that it must get under a 1 MB cap.
MISBEHAVIOUR = {
    "/good.jpg": (reply(PHOTO, headers={"Content-Type": "text/html"}), "fetched", None),
    "/gzipped.jpg": (reply(gzip.compress(PHOTO), headers={"Content-Encoding": "gzip"}), "fetched", None),
    "/moved.jpg": (redirect("good.jpg"), "fetched", None),
    "/private/open.jpg": (reply(PHOTO), "fetched", None),
    "/for-others.jpg": (reply(PHOTO, headers={"X-Robots-Tag": "googlebot: noindex"}), "fetched", None),
    "/404.jpg": (reply(b"gone", 404), "failed", "HTTP 404"),
    "/500.jpg": (reply(b"oops", 500), "failed", "HTTP 500"),
    "/429.jpg": (reply(status=429, headers={"Retry-After": "0"}), "failed", "HTTP 429"),
    "/reset.jpg": (reset, "failed", "connection reset"),
    "/loop.jpg": (redirect("/loop.jpg"), "failed", "too many redirects"),
    "/nowhere.jpg": (redirect("http://[broken"), "failed", "malformed address"),
    "/drip.jpg": (raw(OK + b"\r\n" + PHOTO[:100], b"x", 0.1), "failed", "timed out"),
    "/drip-headers.jpg": (raw(OK + b"X-Slow: ", b"x", 0.1), "failed", "timed out"),
    "/short.jpg": (raw(OK + b"Content-Length: 9999\r\n\r\n" + PHOTO[:100]), "failed", "the reply was cut short"),
    "/not-http.jpg": (raw(b"hello\r\n\r\n"), "failed", "the reply was cut short or is not HTTP"),
    "/bad-gzip.jpg": (reply(PHOTO, headers={"Content-Encoding": "gzip"}), "failed", "the compressed body"),
    "/endless.jpg": (raw(OK + b"\r\n", bytes(65536)), "too_large", "over the limit of 1 MB"),
    "/huge.jpg": (raw(OK + b"Content-Length: 9000000000\r\n\r\n"), "too_large", "over the limit of 1 MB"),
    "/bomb.jpg": (reply(gzip.compress(bytes(20 << 20)), headers={"Content-Encoding": "gzip"}), "too_large", "over"),
    "/page.jpg": (
        reply(b"<html>Sign in to see it</html>", headers={"Content-Type": "image/jpeg"}),
        "undecodable",
        "HTML",
    ),
    "/noai.jpg": (reply(PHOTO, headers={"X-Robots-Tag": "noai, max-image-preview:large"}), "blocked", "X-Robots-Tag"),
    "/private/a.jpg": (reply(PHOTO), "blocked", "disallowed by robots.txt"),
    "/a.gif": (reply(PHOTO), "blocked", "disallowed by robots.txt"),
    "/sneak.jpg": (redirect("/private/b.jpg"), "blocked", "disallowed by robots.txt, after a redirect"),
    "/to-file.jpg": (redirect("file:///nowhere/a.jpg"), "blocked", "not an http or https address"),
}


def misbehave(site):
    site.routes |= {path: answer for path, (answer, _, _) in MISBEHAVIOUR.items()} | {"/robots.txt": reply(ROBOTS)}
    return site

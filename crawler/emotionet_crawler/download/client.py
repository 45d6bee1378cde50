"""One HTTP request, bounded in time and size, to an address that is checked as the socket connects."""

import os
import socket
import ssl
import threading
import time
import urllib.request
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from http.cookiejar import CookieJar
from importlib import metadata
from typing import Any, Self
from urllib.parse import urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.cookies import RequestsCookieJar
from urllib3.connection import HTTPConnection, HTTPSConnection

from emotionet_crawler import urls
from emotionet_crawler.download.addresses import is_public
from emotionet_crawler.failures import PRIVATE, Failure, Reset, Timeout
from emotionet_crawler.settings import WebSettings
from emotionet_schemas.statuses import Status

AGENT = "emotionet"
_CONNECT_SECONDS = 10.0
_WATCH_SECONDS = 0.1
_CHUNK = 1 << 20
_ERROR_PAGE_BYTES = 64 << 10
_NOT_IN_DNS = "the host's name was not found in DNS"
_ONLY_THE_PROXY_KNOWS = f"{_NOT_IN_DNS}; if only the proxy has DNS, see proxy_refuses_private_hosts in docs/crawling.md"


@dataclass(frozen=True)
class Reply:
    status: int
    headers: urllib3.HTTPHeaderDict
    body: bytes  # empty unless the status is 2xx
    cut: bool = False  # the body went on past the limit

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300


@dataclass(eq=False)
class _Exchange:
    """The request that a thread is making."""

    deadline: float
    allow_private: bool
    sock: Any = None
    expired: bool = False


_thread = threading.local()


class _Connection(HTTPConnection):
    def _new_conn(self) -> socket.socket:
        # The address that was checked is the one connected to, so a second DNS answer cannot slip in.
        exchange: _Exchange = _thread.exchange
        found = socket.getaddrinfo(self._dns_host, self.port, type=socket.SOCK_STREAM)
        addresses = [str(entry[4][0]) for entry in found]
        failure: Exception = Failure(Status.BLOCKED, PRIVATE, transient=True)
        for address in addresses if exchange.allow_private else filter(is_public, addresses):
            seconds = min(_CONNECT_SECONDS, exchange.deadline - time.monotonic())
            if seconds <= 0:
                raise TimeoutError
            try:
                return urllib3.util.connection.create_connection(
                    (address, self.port), seconds, socket_options=self.socket_options
                )
            except OSError as error:
                failure = error
        raise failure

    def getresponse(self) -> Any:
        _thread.exchange.sock = self.sock
        return super().getresponse()


class _SecureConnection(_Connection, HTTPSConnection):
    pass


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Connection


class _SecurePool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _SecureConnection


class _Adapter(HTTPAdapter):
    """Used without a Session, so that no stray cookie, .netrc password or proxy comes into a request."""

    def get_connection_with_tls_context(self, request: Any, verify: Any, proxies: Any = None, cert: Any = None) -> Any:
        parts = urllib3.util.parse_url(urls.origin_of(request.url))
        trust = {"ssl_context": _trust(os.environ.get("REQUESTS_CA_BUNDLE"))} if parts.scheme == "https" else None
        manager = self.proxy_manager_for(proxies["all"]) if proxies else self.poolmanager
        return manager.connection_from_host(parts.host, parts.port, parts.scheme, trust)

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The shared context verifies. requests would load the certificates again for every connection."""

    def build_response(self, req: Any, resp: Any) -> Any:
        return resp  # requests' wrapper would only parse cookies


@cache
def _trust(bundle: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=bundle or requests.utils.DEFAULT_CA_BUNDLE_PATH)


def user_agent(contact: str) -> str:
    about = "; ".join(filter(None, ["research crawler of face images", contact]))
    return f"{AGENT}/{metadata.version('emotionet')} ({about}) python-requests/{requests.__version__}"


def normalised(url: str) -> str:
    """Return an address as it is sent: escaped, with its host in ASCII."""
    if not url[:8].lower().startswith(("http://", "https://")):
        raise Failure(Status.BLOCKED, "not an http or https address")
    if len(url) > urls.MAX_LENGTH:
        raise Failure(Status.FAILED, f"the address is over the limit of {urls.MAX_LENGTH:,} characters")
    request = requests.PreparedRequest()
    try:
        request.prepare_url(urls.with_user_escaped(url), None)
    except (requests.RequestException, ValueError):
        raise Failure(Status.FAILED, "malformed address") from None
    return str(request.url)


def with_cookies(jar: RequestsCookieJar | None, url: str, reply: Reply) -> RequestsCookieJar | None:
    """Return a jar that also has the cookies which a reply sets. It gives each only to the host that may see it."""
    if "Set-Cookie" in reply.headers:
        jar = jar or RequestsCookieJar()
        response: Any = requests.cookies.MockResponse(reply.headers)
        jar.extract_cookies(response, urllib.request.Request(url))
    return jar


class Client:
    """Makes requests from any number of threads, and keeps connections open. It follows no redirect."""

    def __init__(self, settings: WebSettings, allow_private: bool, headers: dict[str, str]) -> None:
        self._allow_private = allow_private
        self._headers = requests.structures.CaseInsensitiveDict({"User-Agent": user_agent(settings.contact)} | headers)
        self._adapter = _Adapter(pool_connections=4 * settings.connections, pool_maxsize=settings.host_connections)
        self._proxies = {"all": urls.with_user_escaped(settings.proxy)} if settings.proxy else {}
        self._proxy_checks = settings.proxy_refuses_private_hosts
        for manager in (self._adapter.poolmanager, *map(self._adapter.proxy_manager_for, self._proxies.values())):
            manager.pool_classes_by_scheme = {"http": _Pool, "https": _SecurePool}
        self._exchanges: set[_Exchange] = set()
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._adapter.close()

    def get(self, url: str, seconds: float, limit: int, whole: bool = True, cookies: CookieJar | None = None) -> Reply:
        """Request a normalised address. With `whole`, a body that is announced to be over the limit is not read."""
        request = requests.PreparedRequest()
        request.method, request.url, request.headers = "GET", url, self._headers
        exchange = _thread.exchange = _Exchange(time.monotonic() + seconds, self._allow_private)
        self._exchanges.add(exchange)
        try:
            if "@" in url or cookies:
                request.headers = self._headers.copy()
                request.prepare_auth(None)
                request.prepare_cookies(cookies)
            if proxied := bool(self._proxies) and self._goes_by_proxy(url):
                exchange.allow_private = True  # the socket is to the proxy, which the user chose
            proxies = self._proxies if proxied else {}
            response: Any = self._adapter.send(request, stream=True, timeout=max(seconds, 0.001), proxies=proxies)
            with response:
                reply = _read(response, limit, whole)
        except (OSError, urllib3.exceptions.HTTPError, ValueError) as error:
            raise (Timeout() if exchange.expired else _failure(error)) from None
        finally:
            self._exchanges.discard(exchange)
        if exchange.expired and reply.ok:  # a body of unannounced length looks whole when its socket is shut
            raise Timeout
        return reply

    def _goes_by_proxy(self, url: str) -> bool:
        """Only a public host does. Any other is connected to directly, which is refused unless it is allowed."""
        try:
            found = socket.getaddrinfo(urlsplit(url).hostname, None, type=socket.SOCK_STREAM)
        except socket.gaierror:
            if self._allow_private or self._proxy_checks:
                return True
            raise Failure(Status.FAILED, _ONLY_THE_PROXY_KNOWS, transient=True) from None
        return all(is_public(str(entry[4][0])) for entry in found)

    def _watch(self) -> None:
        """A socket's timeout starts again with every byte, so only this ends a reply that drips."""
        while not self._closed.wait(_WATCH_SECONDS):
            for exchange in self._exchanges.copy():
                if exchange.sock and time.monotonic() > exchange.deadline:
                    exchange.expired = True
                    with suppress(OSError):
                        socket.socket.shutdown(exchange.sock, socket.SHUT_RDWR)


def _read(response: urllib3.HTTPResponse, limit: int, whole: bool) -> Reply:
    announced = response.length_remaining
    if not 200 <= response.status < 300:
        if announced is not None and announced <= _ERROR_PAGE_BYTES:
            response.drain_conn()  # keeps the connection
        return Reply(response.status, response.headers, b"")
    if whole and (announced or 0) > limit:
        return Reply(response.status, response.headers, b"", cut=True)
    chunks, size = [], 0
    for chunk in response.stream(min(_CHUNK, limit + 1), decode_content=True):  # counts bytes after gzip
        chunks.append(chunk)
        size += len(chunk)
        if size > limit:
            break
    return Reply(response.status, response.headers, b"".join(chunks)[:limit], cut=size > limit)


def _failure(error: BaseException) -> Failure:
    """Name the cause without the library's message, which quotes the URL and any key in it."""
    causes = [error]
    for cause in causes:  # urllib3 passes some on as an argument only
        inner = (cause.__cause__ or cause.__context__, *cause.args)
        causes += [new for new in dict.fromkeys(e for e in inner if isinstance(e, BaseException)) if new not in causes]
    if any(isinstance(cause, urllib3.exceptions.ProxyError) for cause in causes):
        return Failure(Status.FAILED, "the proxy could not be reached, or refused to connect", transient=True)
    for cause in reversed(causes):
        match cause:
            case socket.gaierror():  # transient, since a machine that is offline gets the same answer
                hint = "; if this network needs its proxy, give --proxy" if urllib.request.getproxies() else ""
                return Failure(Status.FAILED, _NOT_IN_DNS + hint, transient=True)
            case TimeoutError():
                return Timeout()
            case ssl.SSLCertVerificationError():
                return Failure(Status.FAILED, f"bad TLS certificate: {cause.verify_message}")
            case ssl.SSLError():
                return Failure(Status.FAILED, f"TLS error: {cause.reason}", transient=True)
            case ConnectionResetError() | BrokenPipeError():
                return Reset()
            case urllib3.exceptions.DecodeError():
                return Failure(Status.FAILED, "the compressed body is damaged")
            case UnicodeError() | urllib3.exceptions.LocationValueError():
                return Failure(Status.FAILED, "malformed address")
            case OSError(strerror=str(reason)):
                return Failure(Status.FAILED, reason.lower(), transient=True)
    return Failure(Status.FAILED, "the reply was cut short or is not HTTP", transient=True)

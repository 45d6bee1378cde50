"""Asks a search service for JSON, one request at a time and within its own policy."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol
from urllib.parse import urlencode, urljoin, urlsplit

from emotionet_crawler.download.budgets import Budget
from emotionet_crawler.download.client import Client, Reply, normalised
from emotionet_crawler.failures import Failure, http_failure
from emotionet_crawler.settings import WebSettings
from emotionet_crawler.sources.hits import Hit, at
from emotionet_schemas.statuses import Status

_TRIES = 3
_MAX_BYTES = 16 << 20
_SLOW_SECONDS = 1.0
# MediaWiki's ways to say "not now", inside HTTP 200.
_OVERLOADED = ("maxlag", "ratelimited", "cirrussearch-too-busy-error", "cirrussearch-backend-error")

Cursor = dict[str, Any]


class Ask(Protocol):
    def __call__(self, parameters: dict[str, Any], beside: str = "", /) -> Any: ...

    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class Page:
    hits: list[Hit]
    following: Cursor | None  # None after the last page


@dataclass(frozen=True)
class Service:
    """A kind of search service."""

    name: str
    home: str | None  # its public address, if it has one
    path: str
    page: Callable[[Ask, str, Cursor], Page]
    gap: float = 0.0  # seconds between requests to `home`
    rest_after_slow_reply: float = 0.0
    token_variable: str = ""
    hints: dict[int, str] = field(default_factory=dict)  # what an HTTP status means here

    def endpoint(self, base: str) -> str:
        """Complete a base URL with whatever it lacks of the API's path."""
        parts = urlsplit(base)
        have, need = parts.path.rstrip("/").split("/"), self.path.strip("/").split("/")
        if have[-1] != need[-1]:
            have += need[max(count for count in range(len(need)) if have[len(have) - count :] == need[:count]) :]
        return parts._replace(path="/".join(have) + ("/" if self.path.endswith("/") else ""), fragment="").geturl()


class Api(Client):
    """A client of one service. An address that the user configured may be a private one."""

    def __init__(self, service: Service, base: str | None, settings: WebSettings) -> None:
        headers = {"Accept": "application/json", "Accept-Encoding": "gzip"}
        if token := os.environ.get(service.token_variable, "").strip():
            headers["Authorization"] = f"Bearer {token}"
        super().__init__(settings, settings.allow_private_hosts or base is not None, headers)
        self.service, self.endpoint, self._settings = service, service.endpoint(base or service.home or ""), settings
        public = urlsplit(self.endpoint).hostname == urlsplit(service.home or "").hostname
        self.anonymous = public and not settings.contact
        self.budget = Budget(1, max(service.gap if public else 0.0, 1 / settings.host_rate))

    def ask(self, parameters: dict[str, Any], beside: str = "") -> Any:
        """Return the JSON of the answer, or raise a Failure. `beside` names another page in the endpoint's folder."""
        page, _, query = self.endpoint.partition("?")
        url = normalised(f"{urljoin(page, beside)}?{'&'.join(filter(None, [query, urlencode(parameters)]))}")
        for _ in range(_TRIES):
            if self.budget.closed(self._settings.max_wait):
                raise self.budget.deferral()
            time.sleep(max(0.0, self.budget.next_at - time.time()))
            try:
                return self._answer(self._send(url))
            except Failure as error:
                failure = error
                if not failure.transient:
                    break
        raise failure

    def _send(self, url: str) -> Reply:
        started = time.time()
        self.budget.pause(self.budget.gap)
        try:
            return self.get(url, self._settings.deadline, _MAX_BYTES)
        finally:
            if time.time() - started > _SLOW_SECONDS:
                self.budget.pause(self.service.rest_after_slow_reply)

    def _answer(self, reply: Reply) -> Any:
        try:
            answer = json.loads(reply.body)
        except (ValueError, RecursionError):
            answer = None
        lagging = at(answer, "error", "code") in _OVERLOADED
        self.budget.heed(reply, overloaded=lagging)
        if lagging:
            raise Failure(Status.FAILED, f"the service is overloaded ({answer['error']['code']})", transient=True)
        if not reply.ok:
            failure = http_failure(reply.status)
            hint = (
                "give the address that it redirects to" if reply.status < 400 else self.service.hints.get(reply.status)
            )
            raise Failure(Status.FAILED, "; ".join(filter(None, [failure.detail, hint])), failure.transient)
        if not isinstance(answer, dict):
            raise Failure(
                Status.FAILED, "the answer is over 16 MB" if reply.cut else "the answer is not the API's JSON"
            )
        return answer

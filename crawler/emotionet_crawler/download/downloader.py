"""Downloads from many hosts at once, each within its rules and its budget."""

import heapq
import queue
import string
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from urllib.parse import quote, urljoin

from protego import Protego

from emotionet_crawler import urls
from emotionet_crawler.download import robots
from emotionet_crawler.download.budgets import Budget, budget_name
from emotionet_crawler.download.client import AGENT, Client, Reply, normalised, with_cookies
from emotionet_crawler.download.frontier import Frontier, Request, budget_of
from emotionet_crawler.failures import OVER_LIMIT, Failure, Reset, Timeout, http_failure
from emotionet_crawler.settings import WebSettings
from emotionet_schemas.statuses import Status

MAX_REDIRECTS = 10
_TIMEOUTS_IN_A_ROW, _REST_SECONDS = 8, 600.0
_QUICK_SECONDS = 1.0  # for an answer
_TURN_SECONDS = 0.1
_REDIRECTS = {301, 302, 303, 307, 308}
_HEADERS = {"Accept": "image/*, */*;q=0.5", "Accept-Encoding": "gzip"}

Result = tuple[Request, bytes | Failure]


@dataclass
class _Host:
    budget: Budget
    number: int  # the lowest is served first
    waiting: deque[Request] = field(default_factory=deque)
    parked: dict[str, list[Request]] = field(default_factory=dict)  # until their origin's robots.txt is read
    active: int = 0
    queued: bool = False  # it is in one of the heaps
    is_quick: bool = False  # its last answer was


class Downloader(ExitStack):
    """The caller's thread decides everything, so nothing needs a lock. The other threads only wait on sockets.

    A redirect to a host that no added request names goes to `diverted`, so that the caller may refuse it, add it, or
    give it to the holder of that host's budget.
    """

    def __init__(self, frontier: Frontier, settings: WebSettings) -> None:
        super().__init__()
        self.diverted: list[Request] = []
        self.held = 0  # requests that wait for their turn or for robots.txt
        self._frontier, self._settings = frontier, settings
        self._admitted: set[str | None] = set()
        self._hosts: dict[str, _Host] = {}
        self._ready: list[tuple[int, _Host]] = []
        self._resting: list[tuple[float, int, _Host]] = []
        self._rules: dict[str, Protego] = {}
        self._results: list[Result] = []
        self._answers: queue.SimpleQueue[tuple[_Host, Request, float, Reply | Exception]] = queue.SimpleQueue()
        self._active: set[int] = set()  # by `id`
        self._last: set[int] | None = None  # those of them that were under way at `wind_down`
        self._client = self.enter_context(Client(settings, settings.allow_private_hosts, _HEADERS))
        self._threads = self.enter_context(ThreadPoolExecutor(settings.connections))

    @property
    def has_work(self) -> bool:
        may_start = self._last is None and (self._ready or self._resting)
        return bool(self._active or self._results or may_start)

    @property
    def has_room(self) -> bool:
        """Whether a connection is free, and no request can take it now."""
        return not self._ready and len(self._active) < self._settings.connections

    @property
    def hosts_at_work(self) -> int:
        return len(self._active) + len(self._ready) + len(self._resting)

    def held_for(self, name: str) -> int:
        host = self._hosts.get(name)
        return len(host.waiting) + sum(map(len, host.parked.values())) if host else 0

    def add(self, requests: Iterable[Request]) -> None:
        """Take requests, whose hosts' budgets the caller must hold."""
        by_budget = defaultdict(list)
        for request in requests:
            self._admitted.add(host := urls.host_of(request.target))
            by_budget[budget_name(host or "")].append(request)
        # Those that have most to do are served first, which also keeps their connections in use.
        for name, some in sorted(by_budget.items(), key=lambda item: -len(item[1])):
            if name not in self._hosts:
                budget = self._frontier.budgets.setdefault(name, Budget.of(name, self._settings))
                self._hosts[name] = _Host(budget, len(self._hosts))
            for request in some:
                self._queue(self._hosts[name], request)

    def refuse(self, request: Request, failure: Failure) -> None:
        """Settle a request that was diverted."""
        if request.for_robots:
            self._settle(request, failure)
        else:
            self._results.append((request, failure))

    def advance(self) -> list[Result]:
        """Start what is due, wait a moment for an answer, and return the requests that are settled since last time."""
        for host, request in self._due():
            self._threads.submit(self._ask, host, request)
        if not self._results:
            self._await_answer()
        results, self._results = self._results, []
        return results

    def wind_down(self) -> None:
        """Come to an end. Until the requests now under way have ended, the hosts that answer quickly go on."""
        if self._last is None:
            self._last = set(self._active)

    def unsettled(self) -> list[Request]:
        """Return the requests that are still held, once there is no more work."""
        held = (requests for host in self._hosts.values() for requests in (*host.parked.values(), host.waiting))
        return [request for requests in held for request in requests]

    def _aim(self, request: Request, address: str) -> None:
        try:
            request.target = normalised(address)
        except Failure as failure:
            self._settle(request, failure)
            return
        if urls.host_of(request.target) in self._admitted:
            self._queue(self._hosts[budget_of(request.target)], request)
        else:
            self.diverted.append(request)

    def _queue(self, host: _Host, request: Request) -> None:
        (host.waiting.appendleft if request.for_robots or request.redirects else host.waiting.append)(request)
        self.held += 1
        self._wake(host)

    def _wake(self, host: _Host) -> None:
        if host.waiting and not host.queued and host.active < host.budget.connections:
            host.queued = True
            heapq.heappush(self._ready, (host.number, host))

    def _due(self) -> Iterator[tuple[_Host, Request]]:
        """Yield the requests that may start now."""
        while self._resting and self._resting[0][0] <= time.time():
            heapq.heappush(self._ready, heapq.heappop(self._resting)[1:])
        while self._ready and len(self._active) < self._settings.connections:
            _, host = heapq.heappop(self._ready)
            if self._last is not None and not (self._last and host.is_quick):
                host.queued = False
                continue
            request, budget = host.waiting.popleft(), host.budget
            self.held -= 1
            if budget.closed(self._settings.max_wait):
                self._settle(request, budget.deferral(asked=request.retried and not request.for_robots))
            elif not self._permits(host, request):
                pass
            elif budget.next_at > time.time():
                host.waiting.appendleft(request)
                self.held += 1
                heapq.heappush(self._resting, (budget.next_at, host.number, host))
                continue
            else:
                budget.pause(budget.gap)
                host.active += 1
                self._active.add(id(request))
                yield host, request
            host.queued = False
            self._wake(host)

    def _permits(self, host: _Host, request: Request) -> bool:
        """Check robots.txt. A request that may not go is settled, or parked until the rules are known."""
        if request.for_robots:
            return True
        origin, known = urls.origin_of(request.target), self._frontier.robots
        if origin not in known:
            known[origin] = None
            self._queue(host, Request(origin, f"{origin}/robots.txt", for_robots=True))
        if (found := known[origin]) is None:
            host.parked.setdefault(origin, []).append(request)
            self.held += 1
            return False
        if origin not in self._rules:
            self._rules[origin] = found.parse()
            self._slow_down(host.budget, self._rules[origin].crawl_delay(AGENT) or 0)
        agents = (AGENT, request.also_as) if request.also_as else (AGENT,)
        allowed = not found.text or all(self._rules[origin].can_fetch(request.target, agent) for agent in agents)
        if found.failure or not allowed:
            self._settle(request, found.failure or Failure(Status.BLOCKED, "disallowed by robots.txt"))
        return allowed and not found.failure

    def _slow_down(self, budget: Budget, delay: float) -> None:
        if delay > budget.gap:
            # A delay that no run waits out starts with the first image, or there would never be one.
            if delay <= self._settings.max_wait:
                budget.next_at += delay - budget.gap
            budget.connections, budget.gap, budget.reason = 1, min(delay, 86400), "the Crawl-delay of robots.txt"

    def _ask(self, host: _Host, request: Request) -> None:
        started, limit = time.time(), robots.MAX_BYTES if request.for_robots else self._settings.max_bytes
        answer: Reply | Exception
        try:
            answer = self._client.get(
                request.target,
                self._settings.deadline - request.seconds,
                limit,
                not request.for_robots,
                request.cookies,
            )
        except Exception as error:  # noqa: BLE001 - the deciding thread raises all but a Failure again
            answer = error
        request.seconds += time.time() - started
        self._answers.put((host, request, started, answer))

    def _await_answer(self) -> None:
        if not (self._active or self._resting):
            return
        try:
            wait = max(0.0, self._resting[0][0] - time.time()) if self._resting else _TURN_SECONDS
            host, request, started, answer = self._answers.get(timeout=min(wait, _TURN_SECONDS))
        except queue.Empty:
            return
        if not isinstance(answer, Reply | Failure):
            raise answer
        host.active, host.is_quick = host.active - 1, time.time() - started < _QUICK_SECONDS
        self._active.remove(id(request))
        if self._last:
            self._last.discard(id(request))
        if _calls_for_retry(host.budget, answer, started) and not request.retried:
            request.retried, request.seconds = True, 0.0
            self._queue(host, request)
        elif isinstance(answer, Reply) and answer.status in _REDIRECTS and "Location" in answer.headers:
            self._follow(request, answer)
        else:
            self._settle(request, answer, host.budget)
        self._wake(host)

    def _follow(self, request: Request, reply: Reply) -> None:
        if request.redirects == (robots.MAX_REDIRECTS if request.for_robots else MAX_REDIRECTS):
            self._settle(request, reply if request.for_robots else Failure(Status.FAILED, "too many redirects"))
            return
        request.redirects += 1
        request.cookies = with_cookies(request.cookies, request.target, reply)
        try:
            # Headers are read as Latin-1, so this gives back the server's own bytes.
            address = urljoin(request.target, quote(reply.headers["Location"], string.punctuation, "latin-1"))
        except ValueError:
            address = "http://"
        self._aim(request, address)

    def _settle(self, request: Request, answer: Reply | Failure, budget: Budget | None = None) -> None:
        if request.for_robots:
            self._frontier.robots[request.url] = robots.Robots.of(answer)
            if (host := self._hosts.get(budget_of(request.url))) and (parked := host.parked.pop(request.url, None)):
                host.waiting.extendleft(reversed(parked))
                self._wake(host)
            return
        result = _image_in(answer, self._settings) if isinstance(answer, Reply) else answer
        if isinstance(result, Failure):
            is_redirected = request.redirects and result.status == Status.BLOCKED
            detail = f"{result.detail}, after a redirect" if is_redirected else result.detail
            asked_to_wait = budget.next_at if budget and budget.refusals else None
            result = Failure(result.status, detail, result.transient, result.retry_at or asked_to_wait)
            if request.mirror and result.status == Status.FAILED:
                second = Request(request.url, "", crawl_id=request.crawl_id, rank=request.rank)
                if result.transient:
                    second.first_detail, second.first_retry_at = result.detail, result.retry_at
                self._aim(second, request.mirror)
                return
            if request.first_detail:  # whatever became of the mirror, the first address is worth another try
                result = Failure(Status.FAILED, request.first_detail, True, request.first_retry_at)
        self._results.append((request, result))


def _calls_for_retry(budget: Budget, answer: Reply | Failure, started: float) -> bool:
    """Enter an answer in its host's budget, and tell whether the same request is worth one more try now."""
    budget.timeouts = budget.timeouts + 1 if isinstance(answer, Timeout) else 0
    if budget.timeouts >= _TIMEOUTS_IN_A_ROW:
        budget.pause(_REST_SECONDS, f"the host timed out {_TIMEOUTS_IN_A_ROW} times in a row")
    if isinstance(answer, Failure):
        return isinstance(answer, Reset)  # a server may close an idle connection just as it is used again
    budget.charge(len(answer.body), started)
    return budget.heed(answer) and answer.status in (429, 503)


def _image_in(reply: Reply, settings: WebSettings) -> bytes | Failure:
    if not reply.ok:
        return http_failure(reply.status)
    if tag := robots.refusing_tag(reply.headers.getlist("X-Robots-Tag")):
        return Failure(Status.BLOCKED, f"X-Robots-Tag: {tag}")
    if reply.cut:
        return Failure(Status.TOO_LARGE, OVER_LIMIT.format(f"{settings.max_megabytes:g}"))
    return reply.body

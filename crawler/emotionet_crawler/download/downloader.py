"""Downloads one hand of a frontier: many hosts at once, each within its rules and its budget."""

import heapq
import queue
import string
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from urllib.parse import quote, urljoin

from protego import Protego

from emotionet_crawler import urls
from emotionet_crawler.download import robots
from emotionet_crawler.download.budgets import Budget
from emotionet_crawler.download.client import AGENT, Client, Reply, normalised, with_cookies
from emotionet_crawler.download.frontier import Frontier, Request, budget_of
from emotionet_crawler.failures import OVER_LIMIT, Failure, Reset, Timeout, http_failure
from emotionet_crawler.settings import WebSettings
from emotionet_schemas.statuses import Status

MAX_REDIRECTS = 10
# A host gets the requests that its budget allows in this time. Beyond twice as long, it is too slow to wait for.
SHARE_SECONDS = 60.0
_TIMEOUTS_IN_A_ROW, _REST_SECONDS = 8, 600.0
_REDIRECTS = {301, 302, 303, 307, 308}
_HEADERS = {"Accept": "image/*, */*;q=0.5", "Accept-Encoding": "gzip"}

Result = tuple[str, bytes | Failure]


@dataclass
class _Host:
    budget: Budget
    waiting: deque[Request] = field(default_factory=deque)
    active: int = 0
    sent: int = 0
    queued: bool = False  # it is in one of the heaps


class Downloader:
    """One thread decides everything, so nothing needs a lock. The other threads only wait on sockets."""

    def __init__(self, hand: Frontier, settings: WebSettings) -> None:
        self._hand, self._settings = hand, settings
        self._dealt = {urls.host_of(request.target) for request in hand.requests}
        self._hosts = [_Host(budget) for budget in hand.budgets.values()]
        self._numbers = {name: number for number, name in enumerate(hand.budgets)}
        # The first hosts of a hand have most to do. Serving them first also keeps their connections in use.
        self._ready: list[int] = []
        self._resting: list[tuple[float, int]] = []
        self._parked: dict[str, list[Request]] = defaultdict(list)  # until their origin's robots.txt is read
        self._rules: dict[str, Protego] = {}
        self._results: deque[Result] = deque()
        self._answers: queue.SimpleQueue[tuple[int, Request, float, Reply | Exception]] = queue.SimpleQueue()
        self._active, self._ends_at = 0, time.time() + max(2 * SHARE_SECONDS, 2 * settings.max_wait)

    def run(self) -> Iterator[Result]:
        """Yield each URL that is settled, with its bytes or its failure. The rest are left in the hand."""
        requests, self._hand.requests = self._hand.requests, []
        for request in requests:
            self._queue(self._numbers[budget_of(request.target)], request)
        client = Client(self._settings, self._settings.allow_private_hosts, _HEADERS)
        with client, ThreadPoolExecutor(self._settings.connections) as threads:
            while self._active or self._ready or self._resting or self._results:
                for number, request in self._due():
                    threads.submit(self._ask, client, number, request)
                while self._results:
                    yield self._results.popleft()
                self._await_answer()
        self._hand.requests += [request for parked in self._parked.values() for request in parked]

    def _aim(self, request: Request, address: str) -> None:
        """Queue a request for an address, here or for the next round."""
        try:
            request.target = normalised(address)
        except Failure as failure:
            self._settle(request, failure)
            return
        if urls.host_of(request.target) in self._dealt:
            self._queue(self._numbers[budget_of(request.target)], request)
        else:
            self._hand.requests.append(request)

    def _queue(self, number: int, request: Request) -> None:
        waiting = self._hosts[number].waiting
        (waiting.appendleft if request.for_robots or request.redirects else waiting.append)(request)
        self._wake(number)

    def _wake(self, number: int) -> None:
        host = self._hosts[number]
        if host.waiting and not host.queued and host.active < host.budget.connections:
            host.queued = True
            heapq.heappush(self._ready, number)

    def _due(self) -> Iterator[tuple[int, Request]]:
        """Yield the requests that may start now."""
        while self._resting and self._resting[0][0] <= time.time():
            heapq.heappush(self._ready, heapq.heappop(self._resting)[1])
        while self._ready and self._active < self._settings.connections:
            number = heapq.heappop(self._ready)
            host, now = self._hosts[number], time.time()
            request, budget = host.waiting.popleft(), host.budget
            if budget.closed(self._settings.max_wait):
                self._settle(request, budget.deferral(asked=request.retried and not request.for_robots))
            elif not self._permits(number, request):
                pass
            elif not request.for_robots and (host.sent * budget.gap > SHARE_SECONDS or now > self._ends_at):
                self._hand.postponed.append(request)
            elif budget.next_at > now:
                host.waiting.appendleft(request)
                heapq.heappush(self._resting, (budget.next_at, number))
                continue
            else:
                budget.pause(budget.gap)
                host.active, self._active = host.active + 1, self._active + 1
                host.sent += not request.for_robots
                yield number, request
            host.queued = False
            self._wake(number)

    def _permits(self, number: int, request: Request) -> bool:
        """Check robots.txt. A request that may not go is settled, or parked until the rules are known."""
        if request.for_robots:
            return True
        origin, known = urls.origin_of(request.target), self._hand.robots
        if origin not in known:
            known[origin] = None
            self._queue(number, Request(origin, f"{origin}/robots.txt", for_robots=True))
        if (found := known[origin]) is None:
            self._parked[origin].append(request)
            return False
        if origin not in self._rules:
            self._rules[origin] = found.parse()
            self._slow_down(self._hosts[number].budget, self._rules[origin].crawl_delay(AGENT) or 0)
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

    def _ask(self, client: Client, number: int, request: Request) -> None:
        started, limit = time.time(), robots.MAX_BYTES if request.for_robots else self._settings.max_bytes
        answer: Reply | Exception
        try:
            answer = client.get(
                request.target,
                self._settings.deadline - request.seconds,
                limit,
                not request.for_robots,
                request.cookies,
            )
        except Exception as error:  # noqa: BLE001 - the deciding thread raises all but a Failure again
            answer = error
        request.seconds += time.time() - started
        self._answers.put((number, request, started, answer))

    def _await_answer(self) -> None:
        if not (self._active or self._resting):
            return
        try:
            wait = max(0.0, self._resting[0][0] - time.time()) if self._resting else None
            number, request, started, answer = self._answers.get(timeout=wait)
        except queue.Empty:
            return
        if not isinstance(answer, Reply | Failure):
            raise answer
        host = self._hosts[number]
        host.active, self._active = host.active - 1, self._active - 1
        if _calls_for_retry(host.budget, answer, started) and not request.retried:
            request.retried, request.seconds = True, 0.0
            self._queue(number, request)
        elif isinstance(answer, Reply) and answer.status in _REDIRECTS and "Location" in answer.headers:
            self._follow(request, answer)
        else:
            self._settle(request, answer, host.budget)
        self._wake(number)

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
            self._hand.robots[request.url] = robots.Robots.of(answer)
            if parked := self._parked.pop(request.url, None):
                number = self._numbers[budget_of(request.url)]
                self._hosts[number].waiting.extendleft(reversed(parked))
                self._wake(number)
            return
        result = _image_in(answer, self._settings) if isinstance(answer, Reply) else answer
        if isinstance(result, Failure):
            if request.mirror and result.status == Status.FAILED:
                self._aim(Request(request.url, request.mirror), request.mirror)
                return
            detail = result.detail + (
                ", after a redirect" if request.redirects and result.status == Status.BLOCKED else ""
            )
            asked_to_wait = budget.next_at if budget and budget.refusals else None
            result = Failure(result.status, detail, result.transient, result.retry_at or asked_to_wait)
        self._results.append((request.url, result))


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

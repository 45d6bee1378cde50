"""The URLs still to fetch and what is known of their hosts, in a form that can be dealt out to machines.

A crawl goes in rounds. In each, one downloader alone holds a host's budget. A redirect to a host that it was not
dealt comes back as a request for the next round, so that the dealer may refuse it.
"""

import heapq
import time
from collections import defaultdict
from dataclasses import dataclass, field

from requests.cookies import RequestsCookieJar

from emotionet_crawler import urls
from emotionet_crawler.download.budgets import Budget, budget_name
from emotionet_crawler.download.robots import Robots
from emotionet_crawler.failures import Failure
from emotionet_crawler.settings import WebSettings


@dataclass
class Request:
    url: str  # as the tables have it; for a robots.txt, the origin that it governs
    target: str  # what is asked for next
    mirror: str | None = None  # what to ask for if that fails
    also_as: str | None = None  # another crawler whose robots.txt rules apply
    for_robots: bool = False
    redirects: int = 0
    retried: bool = False
    seconds: float = 0.0
    cookies: RequestsCookieJar | None = None  # those that its redirects have set


@dataclass
class Frontier:
    requests: list[Request] = field(default_factory=list)
    budgets: dict[str, Budget] = field(default_factory=dict)
    robots: dict[str, Robots | None] = field(default_factory=dict)  # by origin; None while it is being asked for
    postponed: list[Request] = field(default_factory=list)  # their host has had its share of this batch

    def deal(self, shares: int, settings: WebSettings) -> list["Frontier"]:
        """Hand all requests out to at most this many frontiers of like size, so that no two share a host."""
        by_host: dict[str, list[Request]] = defaultdict(list)
        robots: dict[str, dict[str, Robots | None]] = defaultdict(dict)
        for request in self.requests:
            by_host[budget_of(request.target)].append(request)
        for origin, rules in self.robots.items():
            robots[budget_of(origin)][origin] = rules
        hands = [Frontier() for _ in range(min(shares, len(by_host)))]
        loads = [(0, index) for index in range(len(hands))]
        for name, requests in sorted(by_host.items(), key=lambda item: -len(item[1])):
            load, index = loads[0]
            heapq.heapreplace(loads, (load + len(requests), index))
            hands[index].requests += requests
            hands[index].budgets[name] = self.budgets.get(name) or Budget.of(name, settings)
            hands[index].robots |= robots[name]
        self.requests = []
        return hands

    def refuse(self, targets: set[str], failure: Failure) -> list[str]:
        """Drop the requests for these addresses, and return the URLs that this settles."""
        refused = [request for request in self.requests if request.target in targets]
        self.requests = [request for request in self.requests if request.target not in targets]
        self.robots |= {request.url: Robots.of(failure) for request in refused if request.for_robots}
        return [request.url for request in refused if not request.for_robots]

    def gather(self, hand: "Frontier") -> None:
        """Take back what a downloader has left of its hand."""
        self.requests += hand.requests
        self.postponed += hand.postponed
        self.budgets |= hand.budgets
        # Rules come back from whichever host their last redirect led to, while their origin's holder still waits.
        self.robots |= {origin: rules for origin, rules in hand.robots.items() if rules or origin not in self.robots}

    def end_batch(self, used: set[str]) -> None:
        """Drop what is known of the hosts that the batch did not use, so that memory stays flat."""
        self.postponed = []
        self.budgets = {name: b for name, b in self.budgets.items() if name in used or b.next_at > time.time()}
        fresh = {origin: rules for origin, rules in self.robots.items() if rules and not rules.stale}
        self.robots = {origin: rules for origin, rules in fresh.items() if budget_of(origin) in self.budgets}


def budget_of(url: str) -> str:
    return budget_name(urls.host_of(url) or "")

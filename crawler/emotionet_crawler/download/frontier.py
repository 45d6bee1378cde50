"""A request on its way to an image, and what is known of the hosts that requests go to.

One downloader at a time holds a host's budget. What it knows is handed to the next, on whichever machine that runs.
"""

import time
from dataclasses import dataclass, field

from requests.cookies import RequestsCookieJar

from emotionet_crawler import urls
from emotionet_crawler.download.budgets import Budget, budget_name
from emotionet_crawler.download.robots import Robots


@dataclass
class Request:
    url: str  # as the tables have it; for a robots.txt, the origin that it governs
    target: str  # what is asked for next
    mirror: str | None = None  # what to ask for if that fails
    # For a request to the mirror: the `detail` and `retry_at` of the first address's failure, if that may pass.
    first_detail: str | None = None
    first_retry_at: float | None = None
    also_as: str | None = None  # another crawler whose robots.txt rules apply
    for_robots: bool = False
    redirects: int = 0
    retried: bool = False
    seconds: float = 0.0
    cookies: RequestsCookieJar | None = None  # those that its redirects have set
    crawl_id: str | None = None
    rank: int = 0  # a queue serves the lowest first


@dataclass
class Frontier:
    budgets: dict[str, Budget] = field(default_factory=dict)
    robots: dict[str, Robots | None] = field(default_factory=dict)  # by origin; None while it is being asked for

    def gather(self, other: "Frontier") -> None:
        """Take in what another downloader knows."""
        self.budgets |= other.budgets
        # Rules come back from whichever host their last redirect led to, while their origin's holder still waits.
        self.robots |= {origin: rules for origin, rules in other.robots.items() if rules or origin not in self.robots}

    def trim(self, hosts: int) -> None:
        """Keep the hosts that are paused or awaited, and so many of those asked last, so that memory stays flat."""
        by_recency = sorted(self.budgets, key=lambda name: -self.budgets[name].next_at)
        kept = {*by_recency[:hosts], *(budget_of(origin) for origin, rules in self.robots.items() if rules is None)}
        self.budgets = {name: b for name, b in self.budgets.items() if name in kept or b.next_at > time.time()}
        fresh = {origin: rules for origin, rules in self.robots.items() if not (rules and rules.stale)}
        self.robots = {origin: rules for origin, rules in fresh.items() if budget_of(origin) in self.budgets}


def budget_of(url: str) -> str:
    return budget_name(urls.host_of(url) or "")

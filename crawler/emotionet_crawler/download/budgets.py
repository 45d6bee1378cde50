"""How much one host may be asked, by the whole cluster together."""

import email.utils
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from emotionet_crawler.download.client import Reply
from emotionet_crawler.failures import DEFERRED, Failure
from emotionet_crawler.settings import WebSettings
from emotionet_schemas.statuses import Status

WIKIMEDIA = "wikimedia.org"
_PROJECTS = "wikimedia wikipedia wiktionary wikibooks wikinews wikiquote wikisource wikiversity wikivoyage wikidata"
_WIKIMEDIA_DOMAINS = frozenset(f"{name}.org" for name in (*_PROJECTS.split(), "mediawiki", "wikifunctions"))
_FIRST_BACKOFF = 5.0
_LONGEST_USUAL_GAP = 10.0
_LONGEST_PAUSE = 7 * 24 * 3600.0


def budget_name(host: str) -> str:
    """Return the name that the hosts of one budget share."""
    return WIKIMEDIA if ".".join(host.split(".")[-2:]) in _WIKIMEDIA_DOMAINS else host.removeprefix("www.")


@dataclass
class Budget:
    """A host's limits and what has been spent. Times are on the wall clock, since a budget changes machines."""

    connections: int
    gap: float  # seconds from one request's start to the next
    bytes_per_second: float = float("inf")
    next_at: float = 0.0
    drained_at: float = 0.0  # when the bytes so far will have been paid for
    refusals: int = 0  # in a row
    timeouts: int = 0  # in a row
    reason: str = "the host asked for a pause"

    @classmethod
    def of(cls, name: str, settings: WebSettings) -> "Budget":
        if name == WIKIMEDIA:  # its robot policy, which no setting raises: 200 a minute, 2 at once, 25 Mbit/s
            return cls(min(2, settings.host_connections), max(0.31, 1 / settings.host_rate), 25e6 / 8)
        return cls(settings.host_connections, 1 / settings.host_rate)

    def pause(self, seconds: float, reason: str | None = None) -> None:
        self.next_at = max(self.next_at, time.time() + seconds)
        self.reason = reason or self.reason

    def closed(self, max_wait: float) -> bool:
        """Tell whether the next request is too far off to wait for. The usual gap never is."""
        return self.next_at - time.time() > max(max_wait, min(self.gap, _LONGEST_USUAL_GAP))

    def charge(self, size: int, started: float) -> None:
        self.drained_at = max(self.drained_at, started) + size / self.bytes_per_second
        self.next_at = max(self.next_at, self.drained_at)

    def heed(self, reply: Reply, overloaded: bool = False) -> bool:
        """Pause if the reply asks for it, and tell whether it did. `overloaded` is an API's own way of asking."""
        asked = None if reply.ok and not overloaded else retry_after(reply.headers.get("Retry-After", ""))
        if asked is None and reply.status != 429 and not overloaded:
            self.refusals = 0
            return False
        backoff = _FIRST_BACKOFF * 2 ** min(self.refusals, 10)
        self.refusals += 1
        seconds = backoff if asked is None else max(asked, _FIRST_BACKOFF if overloaded else 0)
        self.pause(seconds, f"the host asked for a pause (HTTP {reply.status})")
        return True

    def deferral(self, asked: bool = False) -> Failure:
        """Put a URL off until the pause ends. That is no attempt, unless the URL itself was `asked` and refused."""
        until = f"{datetime.fromtimestamp(self.next_at, UTC):%Y-%m-%d %H:%M} UTC"
        return Failure(Status.FAILED, f"{self.reason}{' until ' if asked else DEFERRED}{until}", True, self.next_at)


def retry_after(header: str) -> float | None:
    """Return the seconds that a Retry-After header asks for, as a number or as a date."""
    try:
        if header.strip().replace(".", "", 1).isdecimal():
            return min(float(header), _LONGEST_PAUSE)
        date = email.utils.parsedate_to_datetime(header)
        return min(max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()), _LONGEST_PAUSE)
    except (ValueError, OverflowError):
        return None

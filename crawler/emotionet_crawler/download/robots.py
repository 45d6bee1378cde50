"""What a site permits: its robots.txt (RFC 9309) and the X-Robots-Tag header."""

import time
from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass, field

from protego import Protego

from emotionet_crawler.download.client import AGENT, Reply
from emotionet_crawler.failures import Failure
from emotionet_schemas.statuses import Status

MAX_BYTES = 512 << 10
MAX_REDIRECTS = 5
_LIFETIME = 24 * 3600
_UNREACHABLE_LIFETIME = 600
NO_AI = frozenset(["noai", "noimageai"])
_REFUSALS = NO_AI | {"noindex", "noimageindex", "none"}
_RULES_WITH_VALUES = {"max-snippet", "max-image-preview", "max-video-preview", "unavailable_after"}


@dataclass(frozen=True)
class Robots:
    """One origin's rules, as text because that is the small form to send between machines."""

    text: str = ""
    failure: Failure | None = None  # why nothing may be fetched
    read_at: float = field(default_factory=time.time)

    @classmethod
    def of(cls, answer: Reply | Failure) -> "Robots":
        """Read the last answer to a request for robots.txt."""
        if isinstance(answer, Failure):
            return cls(failure=answer)
        if answer.status >= 500 or answer.status == 429:
            detail = f"robots.txt answered HTTP {answer.status}, which forbids everything for now"
            return cls(failure=Failure(Status.BLOCKED, detail, transient=True))
        # Half a line would be another rule.
        body = answer.body[: max(map(answer.body.rfind, (b"\n", b"\r"))) + 1] if answer.cut else answer.body
        return cls(body.decode("utf-8-sig", errors="replace"))

    @property
    def stale(self) -> bool:
        return time.time() - self.read_at > (_UNREACHABLE_LIFETIME if self.failure else _LIFETIME)

    def parse(self) -> Protego:
        return Protego.parse(self.text)


def refusing_tag(headers: Iterable[str], rules: Set[str] = _REFUSALS, agents: Collection[str] = (AGENT,)) -> str | None:
    """Return the rule in these X-Robots-Tag headers that refuses us the image, if there is one."""
    for header in headers:
        ours = True
        for item in header.lower().split(","):
            name, colon, rest = (part.strip() for part in item.partition(":"))
            # A crawler's name has no space, unlike the start of a date. It governs the rest of this header.
            if colon and name not in _RULES_WITH_VALUES and " " not in name:
                ours, name = name in (*agents, "*", "robots"), rest
            if ours and (refusals := rules & set(name.split())):
                return min(refusals)
    return None

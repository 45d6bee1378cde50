"""Locks among the runs of a lake, on any storage. A lock is a file, and is void once the run that made it is dead.

A run writes its file first and then looks for others, so of two that conflict at least one sees the other.
"""

import random
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from emotionet_jobs.lake.commits import STAGING, Lake
from emotionet_jobs.terminal import stopping
from emotionet_jobs.terminal.progress import say

LOCKS = f"{STAGING}/locks"
_PATIENCE_SECONDS = 2.0


def mark(run: str) -> str:
    """Return the file by which a run shows that it lives."""
    return f"{STAGING}/{run}.run"


def is_alive(lake: Lake, run: str) -> bool:
    return run == lake.run or lake.storage.is_present(mark(run), mark(lake.run))


@contextmanager
def held(lake: Lake, name: str, waiting_for: str, shared: bool = False) -> Iterator[None]:
    """Hold a lock, which is not re-entrant. Runs get it in the order in which their clocks say they came."""
    ticket = f"{lake.run}.{time.time_ns():016x}{uuid.uuid4().hex[:8]}"
    own, place = f"{name}.{'shared' if shared else 'sole'}.{ticket}", f"{name}.waiting.{ticket}"

    def reason() -> str | None:
        """Threads of one run wait for each other too, which is no news."""
        others = (other for other in _names(lake) if other.startswith(f"{name}.") and other.split(".")[2] != lake.run)
        return waiting_for if any(others) else None

    pauses = _pauses(reason)

    def is_ahead(other: str) -> bool:
        earlier = other.startswith(f"{name}.waiting.") and other.split(".")[3] < ticket.split(".")[1]
        return earlier or (other.startswith(f"{name}.sole.") and other != own)

    try:
        lake.storage.touch(f"{LOCKS}/{own}")
        if _any_alive(lake, is_ahead):
            # Without a place in the queue, a run that takes the lock again and again would keep this one out.
            lake.storage.touch(f"{LOCKS}/{place}")
            try:
                while True:
                    lake.storage.delete(f"{LOCKS}/{own}")
                    next(pauses)
                    while _any_alive(lake, is_ahead):
                        next(pauses)
                    lake.storage.touch(f"{LOCKS}/{own}")
                    if not _any_alive(lake, is_ahead):
                        break
            finally:
                lake.storage.delete(f"{LOCKS}/{place}")
        while not shared and _any_alive(lake, lambda other: other.startswith(f"{name}.shared.")):
            next(pauses)
        yield
    finally:
        lake.storage.delete(f"{LOCKS}/{own}")


def is_claimed(lake: Lake, name: str) -> bool:
    """Tell whether some run holds a lock by itself, or waits only for those who share it."""
    return _any_alive(lake, lambda other: other.startswith(f"{name}.sole."))


def release_all(lake: Lake, run: str) -> None:
    """Delete the locks of a dead run."""
    for name in _names(lake):
        if name.split(".")[2] == run:
            lake.storage.delete(f"{LOCKS}/{name}")


def _names(lake: Lake) -> list[str]:
    return [name for name in lake.storage.names(LOCKS) if name.count(".") == 3]


def _any_alive(lake: Lake, is_rival: Callable[[str], bool]) -> bool:
    return any(is_rival(name) and is_alive(lake, name.split(".")[2]) for name in _names(lake))


def _pauses(reason: Callable[[], str | None]) -> Iterator[None]:
    """Sleep at each turn, for longer and longer, and at random so that two rivals do not keep meeting."""
    started, said = time.monotonic(), False
    while True:
        stopping.check()
        waited = time.monotonic() - started
        if waited > _PATIENCE_SECONDS and not said and (waiting_for := reason()):
            say(f"Waiting for {waiting_for}")
            said = True
        time.sleep(random.uniform(0.5, 1) * min(0.02 + waited / 10, 1))
        yield

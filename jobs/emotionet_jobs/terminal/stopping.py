"""Lets Ctrl-C, or the failure of one stage, stop the threads that wait for Spark or for a lock."""

import threading
from contextvars import ContextVar

_NEVER = threading.Event()
SIGNAL = ContextVar("stop", default=_NEVER)


class Stopped(Exception):
    """Another thread has the reason."""


def check() -> None:
    if SIGNAL.get().is_set():
        raise Stopped

"""Keeps the chatter of native code and child processes off the terminal."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def stderr_to(path: str) -> Iterator[None]:
    """Append the process's standard error to a file. A child that starts in the block keeps writing there."""
    saved = os.dup(2)
    try:
        with Path(path).open("ab") as log:
            os.dup2(log.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)

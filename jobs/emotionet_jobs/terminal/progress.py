"""Messages and progress bars, all on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from emotionet_jobs.terminal.formats import printable

# Without markup, brackets in a file's name or a caption are printed as they are.
console = Console(stderr=True, markup=False, highlight=False, emoji=False)
_LOG_SECONDS = 30


def say(message: str) -> None:
    console.print("\n".join(map(printable, message.split("\n"))), soft_wrap=True)


@contextmanager
def bar(label: str, total: int) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes how much is done. A log file gets a line now and then instead of a bar."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    logged = time.monotonic()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(label, total=total)

        def update(done: float) -> None:
            nonlocal logged
            progress.update(task, completed=done)
            if not console.is_terminal and time.monotonic() - logged > _LOG_SECONDS:
                logged = time.monotonic()
                say(f"{label}: {done:,.0f} of {total:,}")

        yield update

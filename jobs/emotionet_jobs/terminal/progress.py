"""Messages and progress bars, all on standard error."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from emotionet_jobs.terminal.formats import printable

# Without markup, brackets in a file's name or a caption are printed as they are.
console = Console(stderr=True, markup=False, highlight=False, emoji=False)
_LOG_SECONDS = 30
_COLUMNS = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
_BARS, _DRAWING = Progress(*_COLUMNS, console=console, transient=True), threading.Lock()


def say(message: str) -> None:
    console.print("\n".join(map(printable, message.split("\n"))), soft_wrap=True)


@contextmanager
def bar(label: str, total: int | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes how much is done. A log file gets a line now and then instead of a bar.

    Bars of several threads stand one below the other. Work without a label has none, and without a total it pulses.
    """
    logged, is_drawn = time.monotonic(), bool(label) and console.is_terminal

    def update(done: float) -> None:
        nonlocal logged
        with _DRAWING:
            if task in _BARS.task_ids:
                _BARS.update(task, completed=done)
        if label and total and not is_drawn and time.monotonic() - logged > _LOG_SECONDS:
            logged = time.monotonic()
            say(f"{label}: {done:,.0f} of {total:,}")

    with _DRAWING:
        task = _BARS.add_task(label, total=total, visible=is_drawn)
        if is_drawn:
            _BARS.start()
    try:
        yield update
    finally:
        with _DRAWING:
            _BARS.remove_task(task)
            if is_drawn and not any(other.visible for other in _BARS.tasks):
                _BARS.stop()

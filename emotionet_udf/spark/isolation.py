"""Turns an image that crashes or hangs native code into one failed row.

A first attempt at a task runs at full speed, and an alarm kills a worker that hangs. Spark retries the task, and the
retry runs each row in a child process, so the death of a child tells which row is to blame.
"""

import multiprocessing
import signal
import traceback
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from pyspark import TaskContext

from emotionet_schemas.statuses import Status
from emotionet_udf.photos import ImageFaces

T = TypeVar("T")

SECONDS_A_ROW = 120


class Crashed(Exception):
    """The work killed its process."""


def examine_guarded(examine: Callable[[bytes], ImageFaces], data: bytes) -> ImageFaces:
    """Examine an image in a Spark task. One that kills its process is `failed`."""
    try:
        return guarded(partial(examine, data))
    except Crashed as error:
        return ImageFaces({}, Status.FAILED, f"reading this image {error}")


def guarded(work: Callable[[], T], seconds: int = SECONDS_A_ROW) -> T:
    """Do one row's work in a Spark task. Raises `Crashed`. An exception of the work's own fails the task."""
    context = TaskContext.get()
    if context is None or context.attemptNumber() == 0:
        return _timed(work, seconds)
    try:
        return _in_child(work, seconds)
    except Crashed:
        return _in_child(work, seconds)  # the first child may have been killed for no fault of this row


def _timed(work: Callable[[], T], seconds: int) -> T:
    # With no handler the alarm ends the process, even inside native code.
    signal.alarm(seconds)
    try:
        return work()
    finally:
        signal.alarm(0)


def _in_child(work: Callable[[], T], seconds: int) -> T:
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def answer() -> None:
        receiver.close()
        try:
            sender.send((_timed(work, seconds), ""))
        except Exception:  # noqa: BLE001 (raised again in the parent, as a child's own output goes nowhere)
            sender.send((None, traceback.format_exc()))

    child = multiprocessing.get_context("fork").Process(target=answer)
    child.start()
    sender.close()
    try:
        with receiver:
            answered: tuple[T, str] = receiver.recv()
    except (EOFError, OSError):
        child.join()
        code = child.exitcode or 0
        if code >= 0:
            raise Crashed(f"ended its process with status {code}") from None
        hung = -code == signal.SIGALRM
        raise Crashed(f"took over {seconds} s" if hung else f"crashed with {signal.Signals(-code).name}") from None
    finally:
        child.join()
    result, trace = answered
    if trace:
        raise RuntimeError(f"a row's work raised an exception:\n{trace}")
    return result

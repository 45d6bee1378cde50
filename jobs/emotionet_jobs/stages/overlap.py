"""Runs stages side by side in threads of the driver, so that executors have work while it commits a batch."""

import contextvars
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from emotionet_jobs.terminal import stopping
from emotionet_schemas.errors import UserError

_LOOK_SECONDS = 2.0


@dataclass(eq=False)
class Lane:
    """A stage. `advance` does some work and says whether there was any. It is asked again after the lane before it."""

    name: str
    advance: Callable[[], bool]
    threads: int = 1
    polls: bool = False  # it is also asked now and then
    advances: int = 0
    running: int = 0

    def has_moved(self, seen: tuple[int, int]) -> bool:
        return (self.advances, self.running) != seen


class Overlap:
    """Some lanes, which follow a source that runs in the calling thread."""

    def __init__(self, lanes: Sequence[Lane]) -> None:
        self._source = Lane("source", lambda: False, running=1)
        self._lanes, self._changed, self._stop = lanes, threading.Condition(), threading.Event()
        self._errors: list[BaseException] = []

    def follow(self, source: Iterable[object], has_room: Callable[[], bool]) -> None:
        """Return when the source and every lane are done. The source waits after an item until it `has_room`."""
        token, refusal = stopping.SIGNAL.set(self._stop), None
        threads = list(self._threads())
        try:
            for thread in threads:
                thread.start()
            try:
                for _ in source:
                    self._note(self._source, advances=1)
                    while not self._wait(has_room, _LOOK_SECONDS):  # another run may make the room
                        pass
                    stopping.check()
            except UserError as error:  # what was committed until then is still finished
                refusal = error
            self._note(self._source, running=-1)
            self._wait(lambda: not any(lane.running for lane in self._lanes))
        except BaseException as error:  # noqa: BLE001 (raised below, once no thread can commit any more)
            self._fail(error)
        finally:
            if isinstance(source, Generator):
                source.close()  # it may have threads and locks of its own
            stopping.SIGNAL.reset(token)
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
        if first := refusal or next(iter(self._errors), None):
            raise first

    def _threads(self) -> Iterator[threading.Thread]:
        for before, lane in zip([self._source, *self._lanes], self._lanes, strict=False):
            lane.running = lane.threads
            for _ in range(lane.threads):
                run = contextvars.copy_context().run
                yield threading.Thread(target=run, args=[self._work, lane, before], name=lane.name, daemon=True)

    def _work(self, lane: Lane, before: Lane) -> None:
        try:
            while not self._stop.is_set():
                seen = before.advances, before.running
                if lane.advance():
                    self._note(lane, advances=1)
                elif not seen[1]:
                    return
                else:
                    self._wait(partial(before.has_moved, seen), _LOOK_SECONDS if lane.polls else None)
        except BaseException as error:  # noqa: BLE001 (raised again by `follow`)
            self._fail(error)
        finally:
            self._note(lane, running=-1)

    def _note(self, lane: Lane, advances: int = 0, running: int = 0) -> None:
        with self._changed:
            lane.advances += advances
            lane.running += running
            self._changed.notify_all()

    def _fail(self, error: BaseException) -> None:
        with self._changed:
            self._errors.append(error)
            self._stop.set()
            self._changed.notify_all()

    def _wait(self, is_over: Callable[[], bool], seconds: float | None = None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self._stop.is_set() or is_over(), seconds)


@dataclass
class Claim:
    """The batches that one thread works on."""

    numbers: range
    earlier: threading.Event | None  # set when the claim before it has ended
    ended: threading.Event = field(default_factory=threading.Event)

    def wait_for_turn(self) -> None:
        """Wait until the earlier batches are committed, or given up."""
        if self.earlier:
            self.earlier.wait()


class Claims:
    """Gives the threads of a lane different batches of one table."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: Claim | None = None

    @contextmanager
    def take(self, count: Callable[[], int], choose: Callable[[int], range]) -> Iterator[Claim]:
        """Claim what `choose` picks from the first batch that is neither among the `count` committed, nor claimed."""
        with self._lock:
            last = self._last if self._last and not self._last.ended.is_set() else None
            claim = Claim(choose(max(count(), last.numbers.stop if last else 0)), last.ended if last else None)
            if claim.numbers:
                self._last = claim
        try:
            yield claim
        finally:
            claim.ended.set()

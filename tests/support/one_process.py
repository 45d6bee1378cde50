"""Runs the commands with their tasks in this process and no JVM, and kills or pauses them at any write."""

import math
import threading
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import SimpleNamespace

import pyarrow as pa
import typer

from emotionet_jobs.cli.app import app
from emotionet_jobs.cluster import session, tasks
from emotionet_jobs.lake import locks
from emotionet_jobs.lake.index import segments
from emotionet_jobs.lake.storage import Disk
from emotionet_jobs.stages import copy_search
from emotionet_schemas.errors import UserError

_COMMANDS = typer.main.get_command(app)
_WRITES = ("write", "touch", "create", "replace", "delete", "delete_folder")
_COMMAND = ContextVar("command", default=None)  # a command's own threads inherit it
_CORE = threading.RLock()  # a worker runs one task at a time, and its networks rely on that


class Killed(BaseException):
    """Ends a command. None of the writes with which it would clean up gets through."""


@dataclass(frozen=True)
class Broadcast:
    value: bytes


def install(monkeypatch):
    """Put plain loops in the place of Spark's tasks, and let a `Command` count its writes."""

    def each(spark, function, items, *_):
        with _CORE:
            return list(map(function, items))

    def apply_udf(spark, rows, udf, *_):
        with _CORE:
            return pa.Table.from_pandas(udf.func(rows.to_pandas()), preserve_index=False)

    spark = SimpleNamespace(sparkContext=SimpleNamespace(defaultParallelism=1, broadcast=Broadcast, getConf=dict))
    monkeypatch.setattr(session, "start", lambda *_: spark)
    for function in (each, apply_udf):
        monkeypatch.setattr(tasks, function.__name__, function)
    monkeypatch.setattr(copy_search, "DRIVER_SECONDS", math.inf)
    monkeypatch.setattr(segments, "LEAST_ROWS", 1)  # so that the smallest lake has an index
    for name in _WRITES:
        monkeypatch.setattr(Disk, name, _counted(getattr(Disk, name)))
    monkeypatch.setattr(locks, "_pauses", _noting(locks._pauses))


def _counted(write):
    def counted(storage, *names):
        if command := _COMMAND.get():
            command.before_write(write.__name__, names[-1])
        return write(storage, *names)

    return counted


def _noting(pauses):
    def noted(reason):
        for _ in pauses(reason):
            if (command := _COMMAND.get()) and reason():
                command.halted.set()
            yield

    return noted


def emotionet(*words):
    """Run a command. Its error, if it has one for the user, is returned."""
    try:
        _COMMANDS.main([str(word) for word in words], standalone_mode=False)
    except UserError as error:
        return str(error)


@dataclass(eq=False)
class Command(threading.Thread):
    """A command beside others. It is killed or paused before the write with that number, or that holds that text."""

    words: list
    kill_at: int | str | None = None
    pause_at: int | str | None = None
    writes: int = 0
    killed: bool = False
    error: str | None = None
    halted: threading.Event = field(default_factory=threading.Event)  # it is paused, waits for a lock, or has ended
    resumed: threading.Event = field(default_factory=threading.Event)
    _raised: Exception | None = None

    def __post_init__(self):
        super().__init__(daemon=True)

    def before_write(self, kind, name):
        def is_at(place):
            return place in f"{kind} {name}" if isinstance(place, str) else place == self.writes

        if not name.startswith(locks.LOCKS):
            if is_at(self.pause_at):
                self._pause()
            self.killed |= is_at(self.kill_at)
            self.writes += 1
        if self.killed:
            raise Killed

    def _pause(self):
        """Stop this thread, and leave the core to the others."""
        if has_core := _CORE._is_owned():
            _CORE.release()
        self.halted.set()
        self.resumed.wait()
        if has_core:
            _CORE.acquire()

    def run(self):
        _COMMAND.set(self)
        try:
            self.error = emotionet(*self.words)
        except Killed:
            pass
        except Exception as error:  # noqa: BLE001 (raised again by `finish`)
            self._raised = error
        finally:
            self.halted.set()

    def begin(self):
        """Start, and return once it can go no further by itself."""
        self.start()
        assert self.halted.wait(120)
        return self

    def finish(self):
        self.resumed.set()
        self.join(120)
        assert not self.is_alive(), f"{self.words} hangs"
        if self._raised:
            raise self._raised
        return self

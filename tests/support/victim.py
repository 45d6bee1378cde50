"""A command in a process of its own, with no JVM, that sends itself SIGKILL at a chosen write.

Importing this loads all that a run needs, so that processes which are forked from the importer start at once.
"""

import importlib
import itertools
import os
import pkgutil
import signal
import sys
import traceback
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from emotionet_jobs import stages
from emotionet_jobs.lake import migration, runs
from emotionet_jobs.lake.commits import INDEX
from emotionet_jobs.lake.crawls import journal
from emotionet_jobs.lake.index import segments
from emotionet_jobs.lake.storage import S3, Disk
from emotionet_jobs.stages.filter import prepare_worker
from emotionet_jobs.terminal import progress
from support import one_process

for _module in pkgutil.walk_packages(stages.__path__, f"{stages.__name__}."):
    importlib.import_module(_module.name)
prepare_worker()


def _within(*functions):
    running = {frame.f_code for frame, _ in traceback.walk_stack(None)}
    return any(function.__code__ in running for function in functions)


def _is_merging(storage, kind, name):
    """A segment is put beside a smaller one that starts at the same commit, or such a smaller one is deleted."""
    if not (name.startswith(INDEX) and _within(segments.refresh)):
        return False
    folder, _, start = name.rpartition("-")[0].rpartition("/")
    return kind == "delete" or any(entry.base_name.startswith(start) for entry in storage.entries(folder))


# Whether a write is of that work, and how many such writes may pass before the kill.
AIMS = {
    "migration": (lambda *_: _within(migration.migrate), 7),
    "journal": (lambda *_: _within(journal.commit, journal.commit_batch), 8),
    "index merge": (_is_merging, 3),
    "tidying after a kill": (lambda *_: _within(runs.tidy_dead), 4),
    "commit": (lambda storage, kind, name: kind == "create", 6),
    "any write": (lambda *_: True, 30),
}


@dataclass(frozen=True)
class Kill:
    """After so many writes of an aim, either before the next takes effect or just after. Other threads are anywhere."""

    aim: str
    spared: int
    is_early: bool

    @classmethod
    def draw(cls, aim, rng):
        return cls(aim, rng.randrange(AIMS[aim][1]), rng.random() < 0.5)

    def arm(self, patch):
        counter = itertools.count()

        def is_fatal(storage, kind, name):
            return AIMS[self.aim][0](storage, kind, name) and next(counter) == self.spared

        def at_once(method, kind):
            def watched(storage, *names):
                _die_if((fatal := is_fatal(storage, kind, names[-1])) and self.is_early)
                result = method(storage, *names)
                _die_if(fatal)
                return result

            return watched

        def streamed(method):
            @contextmanager
            def watched(storage, name):
                fatal = is_fatal(storage, "write", name)
                with method(storage, name) as file:
                    yield file
                    _die_if(fatal and self.is_early)  # which loses what is buffered
                _die_if(fatal)

            return watched

        for storage in (Disk, S3):
            patch.setattr(storage, "write", streamed(storage.write))
            for kind in ("create", "replace", "delete", "delete_folder"):
                patch.setattr(storage, kind, at_once(getattr(storage, kind), kind))


def _die_if(condition):
    if condition:
        os.kill(os.getpid(), signal.SIGKILL)


def main(words, environment, kill):
    os.environ.update(environment)
    one_process.install(patch := pytest.MonkeyPatch())
    patch.setattr(segments, "_GROWTH", 1.1)  # so that a small lake's segments are merged often
    progress.console.quiet = True
    if kill:
        kill.arm(patch)
    sys.exit(one_process.emotionet(*words))

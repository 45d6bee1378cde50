"""A run is one process that writes to a lake. It works in steps, and removes what dead runs left behind.

A step writes packs and commits the rows that point into them, or notes them in its run's journal. Steps of different
runs overlap freely. Whatever replaces committed files waits until no step is under way and commits every journal, so
it never meets bytes that are about to be committed.
"""

import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace

from emotionet_jobs.lake import locks, migration, numbering, packs, pointers
from emotionet_jobs.lake.codings import STRETCHES
from emotionet_jobs.lake.commits import MODEL_FILES, STAGING, Lake
from emotionet_jobs.lake.crawls import journal
from emotionet_jobs.lake.index import notes
from emotionet_jobs.lake.packs import CROPS, ORIGINALS
from emotionet_schemas.errors import UserError
from emotionet_schemas.tables import TABLES


@contextmanager
def present(lake: Lake) -> Iterator[Lake]:
    """Yield the lake with a run name of its own, under which files can be staged and locks held."""
    lake = replace(lake, run=uuid.uuid4().hex[:16])
    with ExitStack() as presence:
        try:
            for folder in (*TABLES, MODEL_FILES, STRETCHES, locks.LOCKS):
                lake.storage.make_folder(folder)
            presence.enter_context(lake.storage.presence(locks.mark(lake.run)))
            for folder in (STAGING, ORIGINALS, CROPS):
                lake.storage.make_folder(f"{folder}/{lake.run}")
        except OSError as error:
            raise UserError(f"cannot write to the lake at {lake.location}: {error.strerror or error}") from None
        yield lake
        _delete_folders(lake, lake.run)
    lake.storage.delete(locks.mark(lake.run))


@contextmanager
def writing(lake: Lake, choose: Callable[[Lake], None] | None = None) -> Iterator[Lake]:
    """Yield a lake that is whole, in today's format and rid of what dead runs left, with a run name of its own.

    `choose` records the user's choices, before the run waits for anything.
    """
    numbering.verify(lake)
    with present(lake) as lake:
        if choose:
            choose(lake)
        if not lake.is_migrated():
            with alone(lake):
                migration.migrate(lake)
        notes.write(lake, _since(lake.run), {ORIGINALS: lake.count("downloads"), CROPS: lake.count("images")})
        with step(lake):
            tidy_dead(lake)
        yield lake
        with step(lake):
            _delete_loose_packs(lake, lake.run)
            numbering.record(lake)


def step(lake: Lake) -> AbstractContextManager[None]:
    """Enclose the writing of packs and the commit of rows. Steps do not nest."""
    return locks.held(lake, "work", "another command that is rewriting this lake", shared=True)


@contextmanager
def alone(lake: Lake, damaged: bool = False) -> Iterator[None]:
    """Enclose the replacing of committed files. In a `damaged` lake, `empty_journals` is left to the caller."""
    with locks.held(lake, "work", "the other runs on this lake to finish their batches"):
        lake.storage.delete(_since(lake.run))  # any commit may now come to point into this run's packs
        if not damaged:
            empty_journals(lake)
        yield


def is_awaited(lake: Lake) -> bool:
    """Tell whether some run wants to be alone, so that a long step should end."""
    return locks.is_claimed(lake, "work")


def commit_journals(lake: Lake) -> None:
    """Commit what waits in any run's journal, in a step."""
    journal.commit(lake, names(lake))


def empty_journals(lake: Lake) -> None:
    """Leave no row or URL of a crawl outside the tables. The run must be alone in the lake."""
    commit_journals(lake)
    for run in names(lake):
        journal.clear(lake, run)


def names(lake: Lake) -> list[str]:
    """Return the runs that are at work, or have died and are not tidied away yet."""
    marks = (
        entry.base_name.removesuffix(".run") for entry in lake.storage.entries(STAGING) if entry.extension == "run"
    )
    return [run for run in marks if run.isalnum()]


def tidy_dead(lake: Lake) -> None:
    """Commit the journals of dead runs. Then delete their staging, and those of their packs that no row points to."""
    for run in names(lake):
        if not locks.is_alive(lake, run):
            _delete_loose_packs(lake, run)
            _delete_folders(lake, run)
            locks.release_all(lake, run)
            lake.storage.delete(locks.mark(run))


def _delete_loose_packs(lake: Lake, run: str) -> None:
    journal.commit(lake, [run])
    own = packs.sizes(lake, [f"{ORIGINALS}/{run}", f"{CROPS}/{run}"])
    for pack in pointers.loose(lake, own, notes.read(lake, _since(run)) or {}):
        lake.storage.delete(pack)


def _since(run: str) -> str:
    """Return the note of how many batches there were before a run wrote any pack."""
    return f"{STAGING}/{run}/since.json"


def _delete_folders(lake: Lake, run: str) -> None:
    for folder in (f"{ORIGINALS}/{run}", f"{CROPS}/{run}"):
        if not lake.storage.entries(folder):
            lake.storage.delete_folder(folder)
    lake.storage.delete_folder(f"{STAGING}/{run}")

"""Marks a run as alive while it writes, and removes what dead runs and lost races left behind."""

import fcntl
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import MODEL_FILES, STAGING, Lake
from emotionet_jobs.lake.packs import CROPS, ORIGINALS
from emotionet_jobs.lake.storage import Disk
from emotionet_schemas.errors import UserError
from emotionet_schemas.tables import TABLES

# A run on a disk holds a lock, which the system releases when it dies. Elsewhere only silence shows death.
SILENCE_SECONDS = 7 * 24 * 3600
_POINTED_TO = """
    SELECT pack FROM downloads WHERE starts_with(pack, 'originals/{run}/')
    UNION SELECT pack FROM images WHERE starts_with(pack, 'crops/{run}/')
    UNION SELECT pack FROM (SELECT unnest(faces).pack AS pack FROM images) WHERE starts_with(pack, 'crops/{run}/')
"""


@contextmanager
def writing(lake: Lake) -> Iterator[Lake]:
    """Yield the lake with a run name of its own, which every writer needs."""
    lake = replace(lake, run=uuid.uuid4().hex[:16])
    with ExitStack() as locks:
        try:
            _enter(lake, locks)
        except OSError as error:
            raise UserError(f"cannot write to the lake at {lake.location}: {error.strerror or error}") from None
        for run in _dead_runs(lake):
            _tidy(lake, run)
        yield lake
        _tidy(lake, lake.run)


def _enter(lake: Lake, locks: ExitStack) -> None:
    for folder in (*TABLES, MODEL_FILES, STAGING):
        lake.storage.make_folder(folder)
    # Taken under a shared lock, so that no sweep sees this run's mark before it is locked.
    with locked(lake, STAGING, fcntl.LOCK_SH):
        with lake.storage.write(_mark(lake.run)):
            pass
        locks.enter_context(locked(lake, _mark(lake.run), fcntl.LOCK_EX))
    for folder in (STAGING, ORIGINALS, CROPS):
        lake.storage.make_folder(f"{folder}/{lake.run}")


def _mark(run: str) -> str:
    return f"{STAGING}/{run}.run"


@contextmanager
def locked(lake: Lake, name: str, mode: int) -> Iterator[None]:
    """Hold a lock on a file or folder of the lake. Only disks have locks."""
    if not isinstance(lake.storage, Disk):
        yield
        return
    path = Path(lake.storage.path(name))
    with (path / "lock" if path.is_dir() else path).open("a+b") as file:
        fcntl.flock(file, mode)
        yield


def _dead_runs(lake: Lake) -> list[str]:
    with locked(lake, STAGING, fcntl.LOCK_EX):
        runs = [e.base_name.removesuffix(".run") for e in lake.storage.entries(STAGING) if e.extension == "run"]
        return [run for run in runs if run != lake.run and run.isalnum() and _is_dead(lake, run)]


def _is_dead(lake: Lake, run: str) -> bool:
    if isinstance(lake.storage, Disk):
        with suppress(BlockingIOError), locked(lake, _mark(run), fcntl.LOCK_EX | fcntl.LOCK_NB):
            return True
        return False
    written = [entry for entry in lake.storage.entries(STAGING) if entry.base_name == f"{run}.run"]
    written += lake.storage.entries(f"{ORIGINALS}/{run}") + lake.storage.entries(f"{CROPS}/{run}")
    return all(time.time() - entry.mtime.timestamp() > SILENCE_SECONDS for entry in written)


def _tidy(lake: Lake, run: str) -> None:
    """Delete a finished run's staging and those of its packs that no row points to."""
    folders = [f"{kind}/{run}" for kind in (ORIGINALS, CROPS)]
    packs = {f"{folder}/{entry.base_name}" for folder in folders for entry in lake.storage.entries(folder)}
    if packs:
        packs -= set(
            duckdb_views.select(lake, _POINTED_TO.format(run=run), ["downloads", "images"])["pack"].to_pylist()
        )
    for pack in packs:
        with suppress(FileNotFoundError):
            lake.storage.delete(pack)
    for folder in folders:
        if not lake.storage.entries(folder):
            lake.storage.delete_folder(folder)
    lake.storage.delete_folder(f"{STAGING}/{run}")
    with suppress(FileNotFoundError):
        lake.storage.delete(_mark(run))

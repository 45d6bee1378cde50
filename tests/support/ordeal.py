"""Takes lakes of format 1 through a folder and a crawl, in real processes that are killed or race, with no JVM."""

import itertools
import multiprocessing
import os
import random
import shutil
import signal
import uuid
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pyarrow.parquet as pq
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends

from emotionet_jobs.lake.storage import LEASE_SECONDS
from support import victim
from support.answers import ask
from support.crashes import KEYS, assert_same, assert_tidy, contents
from support.launch import FROZEN
from support.loopback import Site, reply

OLD = FROZEN / "lake"
_DISCARDED = "originals/003ccc176c8d4976"  # which that lake was frozen without
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([victim.__name__])
# In the order of a lake's way, so that one lake takes many kills.
_FIRST_AIMS = ["migration", "migration", "any write", "commit", "tidying after a kill", "commit", "index merge"]
_LATER_AIMS = ["journal", "any write", "journal", "index merge", "commit", "tidying after a kill"]
_BATCH = 3
_MISSING_URLS = 4
_UNIQUE = """
    SELECT url FROM outcomes WHERE url LIKE 'file:%' AND status <> 'duplicate'
        AND image_id NOT IN (SELECT duplicate_of FROM outcomes WHERE status = 'duplicate') ORDER BY url
"""


class OnDisk:
    def __init__(self, scratch):
        self.location = shutil.copytree(OLD, scratch / uuid.uuid4().hex)

    def files(self):
        return self.location

    def outlast_leases(self):
        """The system has released a dead run's lock."""


class OnS3:
    """In `mock_s3`, whose store is in this process."""

    def __init__(self, scratch):
        self._store, self._bucket, self._copy = s3_backends[DEFAULT_ACCOUNT_ID]["aws"], uuid.uuid4().hex, scratch / "s3"
        self._keys = self._store.create_bucket(self._bucket, "us-east-1").keys
        self.location = f"s3://{self._bucket}/lake"
        for file in filter(Path.is_file, OLD.rglob("*")):
            self._store.put_object(self._bucket, f"lake/{file.relative_to(OLD)}", file.read_bytes())

    def files(self):
        """Return a copy on disk."""
        shutil.rmtree(self._copy, ignore_errors=True)
        for name in [name for name in list(self._keys) if not name.endswith("/")]:
            (self._copy / name).parent.mkdir(parents=True, exist_ok=True)
            (self._copy / name).write_bytes(self._keys[name].value)
        return self._copy / "lake"

    def outlast_leases(self):
        """Make all files older, in place of waiting until a dead run's lease has ended."""
        for name in list(self._keys):
            self._keys[name].last_modified -= timedelta(seconds=LEASE_SECONDS)


class Ordeal:
    """`done` counts the kills by their aim, and the races."""

    def __init__(self, scratch, inputs, seed):
        self.scratch, self.done, self._rng = scratch, Counter(), random.Random(seed)
        self._inputs = inputs
        _finish(self._start(calm := OnDisk(scratch)))
        self.wanted = contents(calm.files())

    def kill(self, kind, times):
        """Kill runs so many times, along the ways of as many lakes as that takes."""
        hits = Counter()
        while hits.total() < times:
            lake, before = kind(self.scratch), hits.total()
            committed = _committed(lake.files())
            for aim in itertools.islice(itertools.chain(_FIRST_AIMS, itertools.cycle(_LATER_AIMS)), times - before):
                run = self._start(lake, victim.Kill.draw(aim, self._rng))
                if not _finish(run, may_die=True):
                    break  # it met no such write, and has finished the lake
                hits[aim] += 1
                committed = _assert_nothing_lost(committed, _committed(lake.files()))
                lake.outlast_leases()
            else:
                _finish(self._start(lake))
            assert hits.total() > before, "no kill was reached"
            self._assert_as_if_undisturbed(lake)
        self.done += hits

    def race(self, kind, times):
        """Start two or three runs at once on a lake that none has migrated yet."""
        for _ in range(times):
            lake = kind(self.scratch)
            for run in [self._start(lake) for _ in range(self._rng.choice([2, 2, 3]))]:
                _finish(run)
            self._assert_as_if_undisturbed(lake)
            self.done["race"] += 1

    def _start(self, lake, kill=None):
        return _start(["run", *self._inputs, "--lake", lake.location, "--batch-size", _BATCH], kill)

    def _assert_as_if_undisturbed(self, lake):
        assert_same(contents(files := lake.files()), self.wanted)
        assert_tidy(files, _DISCARDED)
        _finish(_start(["check", "--lake", files]))


@contextmanager
def ordeal(photos, scratch, seed):
    """Yield an ordeal in which some of the photos are on a server, and the others in a folder."""
    folder, site = shutil.copytree(photos, scratch / "photos"), Site()
    _finish(_start(["run", folder, "--lake", survey := OnDisk(scratch).location]))
    # Which of several copies is kept follows their order, and downloads end in any order. So none has a copy.
    for number, (url,) in enumerate(ask(survey, _UNIQUE)[::2]):
        file = Path(url2pathname(urlsplit(url).path))
        site.routes[f"/{number}.jpg"] = reply(file.read_bytes())
        file.unlink()
    paths = [*site.routes, *(f"/missing{number}" for number in range(_MISSING_URLS))]
    (scratch / "urls.txt").write_text("".join(f"{site.url}{path}\n" for path in paths))
    (scratch / "quick.toml").write_text("host_rate = 1000")
    inputs = [folder, scratch / "urls.txt", "--settings", scratch / "quick.toml", "--allow-private-hosts"]
    with site:
        try:
            yield Ordeal(scratch, inputs, seed)
        finally:
            site.shutdown()


def _start(words, kill=None):
    (process := _PROCESSES.Process(target=victim.main, args=[words, dict(os.environ), kill], daemon=True)).start()
    return process


def _finish(process, may_die=False):
    """Return whether it was killed."""
    process.join(900)
    assert process.exitcode in ((0, -signal.SIGKILL) if may_die else (0,)), f"a run ended with {process.exitcode}"
    return process.exitcode != 0


def _committed(lake):
    """Return the keys of each table's rows, as a plain reader finds them in its folder."""
    return {
        table: Counter(tuple(row.values()) for row in pq.read_table(lake / table, columns=key).to_pylist())
        for table, key in KEYS.items()
    }


def _assert_nothing_lost(before, after):
    for table, keys in after.items():
        assert keys.keys() >= before[table].keys(), f"{table} has lost a row"
        assert set(keys.values()) == {1}, f"{table} has a row twice"
    return after

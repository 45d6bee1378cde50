"""Lists folders in parallel, and records a sighting of every file."""

import itertools
import os
import stat
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

import pyarrow as pa

from emotionet_crawler.vocabulary import concepts
from emotionet_jobs.inputs import study, walking
from emotionet_jobs.inputs.walking import Folder
from emotionet_jobs.lake import appends, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.crawls.backlog import FOLDER_SOURCE
from emotionet_jobs.terminal import progress
from emotionet_schemas.tables import CONCEPTS, SIGHTINGS

_SIGHTINGS_A_COMMIT = 100_000
_FILES_A_PIECE, _FIRST_PIECES = 5000, 32
_SECONDS_A_FILE, _SECONDS_A_FOLDER = 1e-5, 1e-3
_COLUMNS = pa.schema(map(SIGHTINGS.field, ["url", "version", "size", "keyword", "concept"]))


@dataclass(frozen=True)
class Piece:
    """What one task looks at: a folder of the input `root`, or some of that folder's files."""

    root: Path
    folder: Folder
    names: list[str] | None = None
    states: dict[str, os.stat_result] = field(default_factory=dict)


def discover(lake: Lake, inputs: Sequence[Path], crawl_id: str) -> None:
    """Record a sighting of every file in these folders and images."""
    rounds, context = _in_commits(_rounds(lake, inputs)), copy_context()

    def list_more() -> pa.Table | None:
        return context.run(lambda: next(rounds, None))

    with ThreadPoolExecutor(1, "listing") as lister:
        ahead = lister.submit(list_more)
        while rows := ahead.result():
            ahead = lister.submit(list_more)
            for name, value in {"source": FOLDER_SOURCE, "crawl_id": crawl_id, "seen_at": datetime.now(UTC)}.items():
                rows = rows.append_column(name, pa.repeat(value, len(rows)))
            appends.commit_concepts(lake, pa.Table.from_pylist(concepts.concept_rows(), CONCEPTS))
            with runs.step(lake):
                appends.commit_sightings(lake, rows)


def _rounds(lake: Lake, inputs: Sequence[Path]) -> Iterator[pa.Table]:
    """Yield the sightings of a few pieces at a time: so many as should fill a commit, by the folders seen so far."""
    waiting = [
        Piece(path, Folder(path)) if path.is_dir() else Piece(path.parent, Folder(path.parent), [path.name])
        for path in map(walking.resolved, reversed(inputs))
    ]
    usual, most = 1.0, _FIRST_PIECES  # files a folder; pieces a round
    while waiting:
        some, files = list[Piece](), 0.0
        while waiting and files < _SIGHTINGS_A_COMMIT and len(some) < most:
            some.append(waiting.pop())
            files += usual if some[-1].names is None else len(some[-1].names)
        found = lake.spread(_look, some, _SECONDS_A_FOLDER * len(some) + _SECONDS_A_FILE * files)
        for _, more, trouble in reversed(found):
            waiting += reversed(more)
            if trouble:
                progress.say(trouble)
        yield (rows := pa.concat_tables(rows for rows, _, _ in found))
        usual, most = len(rows) / len(some), max(_FIRST_PIECES, 2 * len(some))


def _in_commits(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    rows = _COLUMNS.empty_table()
    for more in tables:
        rows = pa.concat_tables([rows, more])
        while len(rows) >= _SIGHTINGS_A_COMMIT:
            yield rows[:_SIGHTINGS_A_COMMIT]
            rows = rows[_SIGHTINGS_A_COMMIT:]
    yield rows


def _look(piece: Piece) -> tuple[pa.Table, list[Piece], str | None]:
    """Return a piece's sightings, the pieces that it leads to, and what kept it from being listed."""
    if piece.names is not None:
        return _sightings(piece, piece.names, piece.states), [], None
    listing = piece.folder.listing()
    starts = range(_FILES_A_PIECE, len(listing.files), _FILES_A_PIECE)
    more = [
        Piece(piece.root, piece.folder, names, {name: listing.states[name] for name in names if listing.states})
        for names in (listing.files[start : start + _FILES_A_PIECE] for start in starts)
    ]
    more += [Piece(piece.root, folder) for folder in listing.folders]
    return _sightings(piece, listing.files[:_FILES_A_PIECE], listing.states), more, listing.trouble


def _sightings(piece: Piece, names: list[str], states: dict[str, os.stat_result]) -> pa.Table:
    folder, files = piece.folder.path, []
    for name, url in zip(names, walking.urls_of(folder, names), strict=True):
        if name.lower() in study.NAMES:
            continue
        try:
            info = states.get(name) or (folder / name).stat()
        except OSError:
            files.append((url, "", 0))  # reading it will record why
        else:
            if stat.S_ISREG(info.st_mode):  # reading a pipe or a device may never end
                files.append((url, walking.version_of(info), info.st_size))
    rows = [(*file, *words) for file, words in itertools.product(files, _words(piece.root, folder))]
    return pa.table(list(map(list, zip(*rows, strict=True))), _COLUMNS) if rows else _COLUMNS.empty_table()


@lru_cache(maxsize=16)
def _words(root: Path, folder: Path) -> list[tuple[str | None, str | None]]:
    """Return the (keyword, concept) pairs of a folder's files.

    Every folder from the input down that names a concept gives its keyword. Failing that, a subfolder's own name
    is the keyword.
    """
    names = [os.fsencode(name).decode(errors="replace") for name in (root.name, *folder.relative_to(root).parts)]
    keywords = [name.replace("_", " ").strip().lower() for name in names]
    pairs = [(keyword, concept) for keyword in keywords for concept in concepts.concepts_of(keyword)]
    return [*pairs] or [(keywords[-1] if folder != root else None, None)]

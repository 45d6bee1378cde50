"""Lists the files of a folder, on a disk or in a bucket, for `run` and `inspect` alike."""

import os
import stat
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote_from_bytes, unquote_to_bytes

from emotionet_jobs.inputs.buckets import BucketPath, located
from emotionet_jobs.lake.commits import MARKER
from emotionet_jobs.terminal import progress

_LITTER = {".ds_store", "thumbs.db", "desktop.ini", "__macosx"}
_THREADS, _FOLDERS_A_ROUND = 8, 64


def resolved(given: Path) -> Path:
    """Return the path by which a lake knows an input. A link to a file keeps its own name."""
    given = located(given)
    return given.parent.resolve() / given.name if given.is_file() else given.resolve()


def path_of(url: str) -> Path:
    if not url.startswith("file:"):
        return located(Path(url))
    return Path(os.fsdecode(unquote_to_bytes(url.removeprefix("file://"))))


def urls_of(folder: Path, names: list[str]) -> list[str]:
    """Return what `as_uri` does for each file of a folder, many times as fast."""
    prefix = folder.as_uri().removesuffix("/")
    spelt = names if isinstance(folder, BucketPath) else map(quote_from_bytes, map(os.fsencode, names))
    return [f"{prefix}/{name}" for name in spelt]


def version_of(info: os.stat_result) -> str:
    """Return what tells the states of one file apart."""
    return f"{info.st_size}-{info.st_mtime_ns}"


@dataclass(frozen=True)
class Folder:
    path: Path
    above: frozenset[Path] = frozenset()  # the folders on the way here, to which a link must not lead back

    def listing(self) -> "Listing":
        """Return what is in the folder, less litter. A lake holds nothing."""
        try:
            states = self.path.listing() if isinstance(self.path, BucketPath) else {}
            are_folders = {name: stat.S_ISDIR(info.st_mode) for name, info in states.items()}
            if not isinstance(self.path, BucketPath):
                with os.scandir(self.path) as entries:
                    are_folders = {entry.name: _is_folder(entry) for entry in entries}
        except OSError as error:
            return Listing(trouble=f"Skipped the folder {self.path}: {error.strerror}")
        if MARKER in are_folders:
            return Listing()
        names = sorted(name for name in are_folders if name.lower() not in _LITTER and not name.startswith("._"))
        above = self.above | {self.path.resolve()}
        inner = (self.path / name for name in names if are_folders[name] and not name.startswith("."))
        folders = [Folder(path, above) for path in inner if not any(s.is_relative_to(path.resolve()) for s in above)]
        return Listing([name for name in names if not are_folders[name]], folders, states)


@dataclass(frozen=True)
class Listing:
    files: list[str] = field(default_factory=list)
    folders: list[Folder] = field(default_factory=list)
    states: dict[str, os.stat_result] = field(default_factory=dict)  # those that came with the names
    trouble: str | None = None


def files_of(given: Path) -> Iterator[Path]:
    """Yield a file, or in order of name the files of a folder and of those within it."""
    return _walk(Folder(given)) if given.is_dir() else iter([given])


def files_named(given: Path, names: Collection[str]) -> Iterator[Path]:
    """Yield those of a folder's `files_of` that have one of these names, in any case."""

    def look(folder: Folder) -> tuple[list[Path], list[Folder]]:
        listing = folder.listing()
        return [folder.path / name for name in listing.files if name.lower() in names], listing.folders

    waiting = [Folder(given)]
    with ThreadPoolExecutor(_THREADS) as pool:
        while waiting:
            some, waiting[-_FOLDERS_A_ROUND:] = waiting[-_FOLDERS_A_ROUND:], []
            for files, folders in pool.map(look, some):
                yield from files
                waiting += folders


def _walk(folder: Folder) -> Iterator[Path]:
    listing = folder.listing()
    if listing.trouble:
        progress.say(listing.trouble)
    inner = {each.path.name: each for each in listing.folders}
    for name in sorted([*listing.files, *inner]):
        yield from _walk(inner[name]) if name in inner else [folder.path / name]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    # The listing tells what is a folder, except behind a link. Path.is_dir raises where access is denied.
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112

"""Lists the files of a folder, for `run` and `inspect` alike."""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote_to_bytes

from emotionet_jobs.lake.commits import MARKER
from emotionet_jobs.terminal import progress

_LITTER = {".ds_store", "thumbs.db", "desktop.ini", "__macosx"}


def resolved(given: Path) -> Path:
    """Return the path by which a lake knows an input. A link to a file keeps its own name."""
    return given.parent.resolve() / given.name if given.is_file() else given.resolve()


def path_of(url: str) -> Path:
    return Path(os.fsdecode(unquote_to_bytes(url.removeprefix("file://"))))


def version_of(info: os.stat_result) -> str:
    """Return what tells the states of one file apart."""
    return f"{info.st_size}-{info.st_mtime_ns}"


def files_of(given: Path) -> Iterator[Path]:
    """Yield a file, or in order of name the files of a folder and of those within it, less lakes and litter."""
    return _walk(given, set()) if given.is_dir() else iter([given])


def _walk(folder: Path, above: set[Path]) -> Iterator[Path]:
    """`above` holds the folders on the way here, to which a link must not lead back."""
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        progress.say(f"Skipped the folder {folder}: {error.strerror}")
        return
    if any(entry.name == MARKER for entry in entries):
        return
    above = above | {folder.resolve()}
    for entry in entries:
        if entry.name.lower() in _LITTER or entry.name.startswith("._"):
            continue
        path = folder / entry.name
        # The listing tells what is a folder, except behind a link. Path.is_dir raises where access is denied.
        if not (os.path.isdir(path) if entry.is_symlink() else entry.is_dir()):  # noqa: PTH112
            yield path
        elif not entry.name.startswith(".") and not any(seen.is_relative_to(path.resolve()) for seen in above):
            yield from _walk(path, above)

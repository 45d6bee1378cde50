"""Which inputs are URL lists, WAT files or shards, and how they are cut into parts and read."""

import gzip
import os
import re
import stat
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from emotionet_jobs.inputs.buckets import BucketPath
from emotionet_jobs.stages.crawl.sightings import LIST, SHARD, WAT
from emotionet_schemas.errors import UserError

_KIND = re.compile(r"(?i)\.(?:(txt|csv|tsv|wat)(?:\.gz)?|(parquet|xlsx|tar))$")
_BESIDE_LISTS = (".json", ".md")
_BOOKKEEPING = re.compile(r"\..*|_[^.]*")  # such as _SUCCESS, but not a camera's _DSC001.jpg
_ROWS_A_PART = 1_000_000


@dataclass(frozen=True)
class Part:
    """What one task reads: a file, or a run of a Parquet file's row groups."""

    path: Path
    row_groups: tuple[int, ...] | None = None

    @property
    def source(self) -> str:
        return {"wat": WAT, "tar": SHARD}.get(_kind(self.path), LIST)

    def batches(self) -> Iterator[pa.RecordBatch]:
        from emotionet_crawler.sources import shards, url_lists, wat

        name, kind = name_of(self.path), _kind(self.path)
        file: Any
        try:
            with self.path.open("rb") as stored:
                file = gzip.open(stored) if self.path.suffix.lower() == ".gz" else stored  # noqa: SIM115
                if kind == "parquet":
                    yield from url_lists.read_parquet(file, name, self.row_groups)
                elif kind == "xlsx":
                    yield from url_lists.read_workbook(file, name)
                elif kind == "wat":
                    yield from url_lists.batches_of(wat.read_wat(file, name))
                elif kind == "tar":
                    yield from url_lists.batches_of(shards.read_shard(file, name))
                else:
                    yield from url_lists.read_text(file, name)
        except (OSError, EOFError, UnicodeError, zlib.error, pa.ArrowException) as error:
            raise UserError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def name_of(path: Path) -> str:
    return path.as_uri() if isinstance(path, BucketPath) else os.fsencode(path).decode(errors="replace")


def state_of(path: Path) -> tuple[int, int]:
    """Return a file's size, and the nanosecond of its last change."""
    info = path.stat()
    return info.st_size, info.st_mtime_ns


def is_list(path: Path) -> bool:
    """Tell a list, or a folder that holds only lists, from an image or a folder of images."""
    try:
        if path.is_dir():
            return bool(files_of(path))
        if _kind(path) or not path.is_file():
            return bool(_kind(path))
        with path.open("rb") as file:
            return file.read(16).removeprefix(b"\xef\xbb\xbf").lower().startswith((b"http://", b"https://", b"url"))
    except OSError:
        return False  # it is then reported like any file that cannot be read


def files_of(path: Path) -> list[Path]:
    """Return the lists that an input stands for."""
    if not (path := path.absolute()).is_dir():
        return [path]
    files = []
    for name, is_file in _entries(path):
        if not _BOOKKEEPING.fullmatch(name):
            if _kind(path / name) and is_file:
                files.append(path / name)
            elif not name.lower().endswith(_BESIDE_LISTS):
                return []
    # img2dataset writes a Parquet file beside each shard, about the same samples.
    shards = {file.stem for file in files if _kind(file) == "tar"}
    return sorted(file for file in files if _kind(file) != "parquet" or file.stem not in shards)


def _entries(folder: Path) -> Iterator[tuple[str, bool]]:
    if isinstance(folder, BucketPath):
        yield from ((name, stat.S_ISREG(info.st_mode)) for name, info in folder.listing().items())
    else:
        with os.scandir(folder) as entries:
            yield from ((entry.name, entry.is_file()) for entry in entries)


def parts_of(file: Path) -> list[Part]:
    if _kind(file) != "parquet":
        return [Part(file)]
    try:
        with file.open("rb") as stored:
            about = pq.read_metadata(stored)
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise UserError(f"cannot read {name_of(file)} as Parquet: {error}") from None
    groups = range(about.num_row_groups)
    step = max(1, len(groups) * _ROWS_A_PART // max(1, about.num_rows))
    return [Part(file, tuple(groups[start : start + step])) for start in groups[::step]]


def _kind(path: Path) -> str:
    match = _KIND.search(path.name)
    return (match[1] or match[2]).lower() if match else ""

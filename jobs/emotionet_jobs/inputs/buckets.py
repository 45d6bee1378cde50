"""Lets an input that was given as s3://bucket/key be read like a file or a folder."""

import errno
import io
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PosixPath
from typing import Any, Self

from pyarrow import fs

from emotionet_jobs.lake.storage import Storage, storage_at

_S3 = re.compile(r"s3a?:/[^/].*", re.DOTALL)  # a Path keeps one slash of the two
_BUFFER = 1 << 20


def located(path: Path) -> Path:
    """Return a path of a disk as it is, and one of a bucket as a `BucketPath`."""
    return BucketPath("s3:", *path.parts[1:]) if _S3.fullmatch(str(path)) else path


class BucketPath(PosixPath):
    """As much of a path as reading inputs takes. Its methods raise `OSError`."""

    def as_uri(self) -> str:
        return "s3://" + "/".join(self.parts[1:])

    def absolute(self) -> Self:
        return self

    def resolve(self, strict: bool = False) -> Self:
        return self

    def exists(self, **_: Any) -> bool:
        return bool(self._about().type != fs.FileType.NotFound)

    def is_file(self, **_: Any) -> bool:
        return bool(self._about().is_file)

    def is_dir(self, **_: Any) -> bool:
        return bool(self._about().type == fs.FileType.Directory)

    def stat(self, **_: Any) -> os.stat_result:
        if (info := self._about()).type == fs.FileType.NotFound:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.as_uri())
        return _as_stat(info)

    def open(self, *_: Any, **__: Any) -> Any:
        with self._bucket() as (bucket, key):
            return io.BufferedReader(bucket.open(key), _BUFFER)

    def listing(self) -> dict[str, os.stat_result]:
        """Return what is in this folder, by name."""
        with self._bucket() as (bucket, key):
            return {entry.base_name: _as_stat(entry) for entry in bucket.entries(key)}

    def _about(self) -> fs.FileInfo:
        with self._bucket() as (bucket, key):
            return bucket.filesystem.get_file_info(bucket.path(key).rstrip("/"))

    @contextmanager
    def _bucket(self) -> Iterator[tuple[Storage, str]]:
        try:
            yield storage_at(f"s3://{self.parts[1]}"), "/".join(self.parts[2:])
        except OSError as error:  # Arrow's have no `strerror`
            raise OSError(error.errno, str(error), self.as_uri()) from None


def _as_stat(info: fs.FileInfo) -> os.stat_result:
    seconds = (info.mtime_ns or 0) // 10**9  # a listing may be more exact than the object's own header
    fields = (stat.S_IFREG if info.is_file else stat.S_IFDIR, 0, 0, 1, 0, 0, info.size or 0, seconds, seconds, seconds)
    return os.stat_result(fields, {"st_mtime_ns": seconds * 10**9})

"""Where a lake's files live: a disk, S3 or HDFS. Each can create a whole file only if it is absent."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pyarrow import fs

from emotionet_schemas.errors import UserError


class Storage:
    """A folder on a Hadoop file system. Paths given to its methods are relative to it."""

    can_replace = False  # libhdfs has no rename that overwrites

    def __init__(self, uri: str, filesystem: fs.FileSystem, root: str) -> None:
        self.uri, self.filesystem, self.root = uri, filesystem, root

    def path(self, name: str) -> str:
        """Return the path that `filesystem` takes."""
        return f"{self.root}/{name}"

    def entries(self, folder: str) -> list[fs.FileInfo]:
        selector = fs.FileSelector(self.path(folder).rstrip("/"), allow_not_found=True)
        return sorted(self.filesystem.get_file_info(selector), key=lambda entry: entry.base_name)

    def exists(self, name: str) -> bool:
        return bool(self.filesystem.get_file_info(self.path(name)).type != fs.FileType.NotFound)

    def open(self, name: str) -> Any:
        return self.filesystem.open_input_file(self.path(name))

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return bytes(file.read())

    @contextmanager
    def write(self, name: str) -> Iterator[BinaryIO]:
        """Write a file that is durable once the block ends."""
        with self.filesystem.open_output_stream(self.path(name), compression=None) as file:
            yield file

    def make_folder(self, name: str) -> None:
        self.filesystem.create_dir(self.path(name))

    def delete(self, name: str) -> None:
        self.filesystem.delete_file(self.path(name))

    def delete_folder(self, name: str) -> None:
        if self.exists(name):
            self.filesystem.delete_dir(self.path(name))

    def create(self, staged: str, name: str) -> bool:
        """Move a staged file into place, unless the name is taken. Return whether it was free."""
        try:
            # HDFS refuses to rename a file onto a file.
            self.filesystem.move(self.path(staged), self.path(name))
        except OSError:
            if not self.exists(name):
                raise
            self.delete(staged)
            return False
        return True

    def replace(self, staged: str, name: str) -> None:
        """Move a staged file over another, so that a reader sees one or the other. Needs `can_replace`."""
        self.filesystem.move(self.path(staged), self.path(name))


class Disk(Storage):
    """A local or network-mounted folder."""

    can_replace = True

    @contextmanager
    def write(self, name: str) -> Iterator[BinaryIO]:
        path = Path(self.path(name))
        with path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        self._sync_folder(name)

    def create(self, staged: str, name: str) -> bool:
        try:
            os.link(self.path(staged), self.path(name))
        except FileExistsError:
            return False
        finally:
            self.delete(staged)
        self._sync_folder(name)
        return True

    def replace(self, staged: str, name: str) -> None:
        super().replace(staged, name)
        self._sync_folder(name)

    def delete_folder(self, name: str) -> None:
        # Another run may be tidying the same folder.
        shutil.rmtree(self.path(name), ignore_errors=True)

    def _sync_folder(self, name: str) -> None:
        folder = os.open(Path(self.path(name)).parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


class S3(Storage):
    """A prefix in a bucket. Credentials and the endpoint come from the usual AWS settings."""

    can_replace = True

    def make_folder(self, name: str) -> None:
        """S3 has no folders."""

    def create(self, staged: str, name: str) -> bool:
        # pyarrow cannot send a conditional write.
        client = _s3_client()
        bucket, key = self.path(name).split("/", 1)
        body = self.read(staged)
        self.delete(staged)
        while True:
            try:
                client.put_object(Bucket=bucket, Key=key, Body=body, IfNoneMatch="*")
            except client.exceptions.ClientError as error:
                code = error.response["Error"]["Code"]
                if code == "PreconditionFailed":
                    # The client retries after a lost reply, and may then have been beaten by itself.
                    return self.read(name) == body
                if code != "ConditionalRequestConflict":  # two writes were in flight: S3 asks for a retry
                    raise OSError(f"cannot write {self.uri}/{name}: {error}") from error
            else:
                return True


@cache
def _s3_client() -> Any:
    try:
        import boto3
    except ImportError:
        raise UserError("a lake on S3 needs boto3: install emotionet with its [s3] extra") from None
    return boto3.client("s3")


@cache
def storage_at(location: str) -> Storage:
    """Return the storage of an absolute path or a `file:`, `s3:`, `s3a:` or `hdfs:` URI."""
    parts = urlsplit(location)
    if parts.scheme in ("", "file"):
        root = url2pathname(parts.path) if parts.scheme else location
        return Disk(f"file:{root}", fs.LocalFileSystem(), root)
    if parts.scheme in ("s3", "s3a"):
        root = (parts.netloc + parts.path).rstrip("/")
        # With an endpoint of its own, nothing asks Amazon which region the bucket is in.
        endpoint = os.environ.get("AWS_ENDPOINT_URL")
        bucket = fs.S3FileSystem(endpoint_override=endpoint) if endpoint else fs.FileSystem.from_uri(f"s3://{root}")[0]
        return S3(f"s3a://{root}", bucket, root)
    if parts.scheme == "hdfs":
        return Storage(location.rstrip("/"), *fs.FileSystem.from_uri(location.rstrip("/")))
    raise UserError(f"a lake is a folder or an s3:// or hdfs:// address, not {parts.scheme}://")

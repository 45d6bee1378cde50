"""Where a lake's files live: a disk, S3 or HDFS. Each can create a whole file only if it is absent."""

import fcntl
import glob
import os
import shutil
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pyarrow import fs

from emotionet_schemas.errors import UserError

# Without locks, a process shows that it lives by writing a file again and again. Others take it for dead after
# `LEASE_SECONDS` of silence, and it stops committing well before that.
BEAT_SECONDS, SILENT_SECONDS, LEASE_SECONDS = 15.0, 120.0, 180.0


class Storage(ABC):
    """A folder. Paths given to its methods are relative to it."""

    is_local = False  # whether DuckDB can open its files without help

    def __init__(self, uri: str, filesystem: fs.FileSystem, root: str) -> None:
        self.uri, self.filesystem, self.root = uri, filesystem, root
        self._beats: dict[str, float] = {}

    def path(self, name: str) -> str:
        """Return the path that `filesystem` takes."""
        return f"{self.root}/{name}"

    @abstractmethod
    def duckdb_path(self, name: str) -> str:
        """Return the path that a plain DuckDB takes."""

    def entries(self, folder: str, recursive: bool = False) -> list[fs.FileInfo]:
        selector = fs.FileSelector(self.path(folder).rstrip("/"), allow_not_found=True, recursive=recursive)
        return sorted(self.filesystem.get_file_info(selector), key=lambda entry: entry.path)

    def names(self, folder: str) -> list[str]:
        """Return the names of a folder's entries, in any order."""
        return [entry.base_name for entry in self.entries(folder)]

    def exists(self, name: str) -> bool:
        return bool(self.filesystem.get_file_info(self.path(name)).type != fs.FileType.NotFound)

    def open(self, name: str) -> Any:
        return self.filesystem.open_input_file(self.path(name))

    def prefetch(self, name: str, offsets: list[int], length: int) -> None:  # noqa: B027 (only a disk can)
        """Say that these parts of a file are about to be read, so that they are fetched all at once."""

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return bytes(file.read())

    @contextmanager
    def write(self, name: str) -> Iterator[BinaryIO]:
        """Write a file that is durable once the block ends."""
        with self.filesystem.open_output_stream(self.path(name), compression=None) as file:
            yield file

    def touch(self, name: str) -> None:
        """Write an empty file, which need not outlast a power cut."""
        self.filesystem.open_output_stream(self.path(name), compression=None).close()

    def make_folder(self, name: str) -> None:
        self.filesystem.create_dir(self.path(name))

    def delete(self, name: str) -> None:
        """Delete a file, unless another run has."""
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path(name))

    def delete_folder(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.delete_dir(self.path(name))

    @abstractmethod
    def create(self, staged: str, name: str) -> bool:
        """Move a staged file into place, unless the name is taken. Return whether it was free."""

    def replace(self, staged: str, name: str) -> None:
        """Move a staged file over another, so that a reader sees one or the other."""
        self._confirm_presence()
        self.filesystem.move(self.path(staged), self.path(name))

    @contextmanager
    def presence(self, mark: str) -> Iterator[None]:
        """Make a file that `is_present` for as long as this block runs and this process lives."""
        ended = threading.Event()

        def beat() -> None:
            while not ended.wait(BEAT_SECONDS) and (now := time.time()) - self._beats[mark] < SILENT_SECONDS:
                with suppress(OSError):  # the next beat may get through
                    self.touch(mark)
                    self._beats[mark] = now

        heart, now = threading.Thread(target=beat, daemon=True), time.time()
        self.touch(mark)
        self._beats[mark] = now
        heart.start()
        try:
            yield
        finally:
            ended.set()
            heart.join()
            del self._beats[mark]

    def is_present(self, mark: str, own_mark: str) -> bool:
        """Tell whether the maker of a mark lives. The caller's own mark tells the time on the store's clock."""
        theirs, ours = self.filesystem.get_file_info([self.path(mark), self.path(own_mark)])
        if ours.mtime is None:
            raise UserError(self._lapsed())
        return theirs.mtime is not None and bool((ours.mtime - theirs.mtime).total_seconds() < LEASE_SECONDS)

    def _confirm_presence(self) -> None:
        if any(time.time() - beat >= SILENT_SECONDS for beat in list(self._beats.values())):
            raise UserError(self._lapsed())

    def _lapsed(self) -> str:
        return f"this run lost touch with {self.uri} for too long. What was committed is safe: run the command again"


class Disk(Storage):
    """A local or network-mounted folder."""

    is_local = True

    def duckdb_path(self, name: str) -> str:
        return glob.escape(self.path(name))

    def prefetch(self, name: str, offsets: list[int], length: int) -> None:
        if sys.platform == "linux":
            with Path(self.path(name)).open("rb") as file:
                for offset in offsets:
                    os.posix_fadvise(file.fileno(), offset, length, os.POSIX_FADV_WILLNEED)

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self.path(folder))  # noqa: PTH208 (ten times as fast, for thousands of commits)
        except (FileNotFoundError, NotADirectoryError):
            return []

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

    @contextmanager
    def presence(self, mark: str) -> Iterator[None]:
        # The system releases the lock when the process dies. The mark gets its name once it is locked.
        unnamed = Path(f"{self.path(mark)}.new")
        with unnamed.open("wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            unnamed.rename(self.path(mark))
            yield

    def is_present(self, mark: str, own_mark: str) -> bool:
        try:
            with Path(self.path(mark)).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    def _sync_folder(self, name: str) -> None:
        folder = os.open(Path(self.path(name)).parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


class S3(Storage):
    """A prefix in a bucket. Credentials and the endpoint come from the usual AWS settings."""

    def duckdb_path(self, name: str) -> str:
        return f"s3://{self.path(name)}"

    def make_folder(self, name: str) -> None:
        """S3 has no folders."""

    def create(self, staged: str, name: str) -> bool:
        # pyarrow cannot send a conditional write.
        client = _s3_client()
        bucket, key = self.path(name).split("/", 1)
        body = self.read(staged)
        self.delete(staged)
        while True:
            self._confirm_presence()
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


class Hdfs(Storage):
    """A folder on a Hadoop file system.

    Renames go through Hadoop's `FileContext` in Spark's JVM. pyarrow's `move` deletes a target that is in its way,
    which would lose a commit.
    """

    def duckdb_path(self, name: str) -> str:
        raise UserError("DuckDB cannot read HDFS by itself: use `emotionet_jobs.api.connect` in Python")

    def create(self, staged: str, name: str) -> bool:
        try:
            self._rename(staged, name, "NONE")
        except FileExistsError:
            self.delete(staged)
            return False
        return True

    def replace(self, staged: str, name: str) -> None:
        self._rename(staged, name, "OVERWRITE")

    def _rename(self, staged: str, name: str, option: str) -> None:
        from py4j.protocol import Py4JJavaError
        from pyspark import SparkContext

        self._confirm_presence()
        SparkContext._ensure_initialized()
        gateway: Any = SparkContext._gateway
        hadoop, spark = gateway.jvm.org.apache.hadoop.fs, gateway.jvm.org.apache.spark
        settings = spark.deploy.SparkHadoopUtil.get().newConfiguration(spark.SparkConf())
        source, target = hadoop.Path(f"{self.uri}/{staged}"), hadoop.Path(f"{self.uri}/{name}")
        options = gateway.new_array(hadoop.Options.Rename, 1)
        options[0] = hadoop.Options.Rename.valueOf(option)
        try:
            hadoop.FileContext.getFileContext(target.toUri(), settings).rename(source, target, options)
        except Py4JJavaError as error:
            taken = error.java_exception.getClass().getSimpleName() == "FileAlreadyExistsException"
            kind = FileExistsError if taken else OSError
            raise kind(f"cannot write {self.uri}/{name}: {error.java_exception.getMessage()}") from None


@cache
def _s3_client() -> Any:
    try:
        import boto3
    except ImportError:
        raise UserError("a lake on S3 needs boto3: install emotionet with its [s3] extra") from None
    return boto3.Session().client("s3")  # the default session is not safe among threads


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
        return Hdfs(location.rstrip("/"), *fs.FileSystem.from_uri(location.rstrip("/")))
    raise UserError(f"a lake is a folder or an s3:// or hdfs:// address, not {parts.scheme}://")

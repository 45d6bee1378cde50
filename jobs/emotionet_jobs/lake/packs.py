"""Packs: uniquely named tar files that hold image bytes. Committed rows point into them.

Each member's header carries the CRC-32 of its bytes, in the field that only links use.
"""

import hashlib
import io
import re
import tarfile
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import IO, Any, BinaryIO, TypedDict

from emotionet_jobs.lake.commits import Damaged, Lake

ORIGINALS, CROPS = "originals", "crops"
PACK_BYTES = 256 << 20
BLOCK = tarfile.BLOCKSIZE
END = bytes(2 * BLOCK)  # the end-of-archive mark
_OPEN_PACKS = 64
_CHUNK, _READ = 8 << 20, 1 << 20
_ORIGINAL = re.compile(r"[0-9a-f]{32}")


class Pointer(TypedDict):
    pack: str
    pack_offset: int
    pack_length: int


def image_id(data: bytes) -> str:
    """Return the first half of the content's SHA-256."""
    return id_of(hashlib.sha256(data))


def id_of(sha256: "hashlib._Hash") -> str:
    return sha256.hexdigest()[:32]


class PackWriter(ExitStack):
    """Appends to packs under `ORIGINALS` or `CROPS`. They are durable once the block ends. Not thread-safe."""

    def __init__(self, lake: Lake, kind: str) -> None:
        super().__init__()
        self._lake, self._folder = lake, f"{kind}/{lake.run}"
        self._file: BinaryIO | None = None
        self._name, self._size = "", 0

    def add(self, name: str, data: bytes) -> Pointer:
        """Store bytes. An original's `name` is its image's id."""
        if self._file is None or self._size > PACK_BYTES:
            self.close()
            self._name, self._size = f"{self._folder}/{uuid.uuid4().hex}.tar", 0
            self._file = self.enter_context(self._lake.storage.write(self._name))
            self.callback(self._file.write, END)
        self._file.write(_header(name, len(data), _checksum(data)))
        self._file.write(data)
        self._file.write(bytes(-len(data) % BLOCK))
        offset = self._size + BLOCK
        self._size = _end(offset, len(data))
        return Pointer(pack=self._name, pack_offset=offset, pack_length=len(data))

    def add_file(self, source: IO[bytes]) -> tuple[str, Pointer]:
        """Copy a file of any size into a pack of its own, and return its id too. Raises `Unreadable`."""
        digest, crc, size = hashlib.sha256(), 0, 0
        for chunk in _source_chunks(source):
            digest.update(chunk)
            crc, size = zlib.crc32(chunk, crc), size + len(chunk)
        name, copied = f"{self._folder}/{uuid.uuid4().hex}.tar", 0
        with self._lake.storage.write(name) as file:
            file.write(_header(id_of(digest), size, _in_words(crc)))
            for chunk in _source_chunks(source):
                file.write(chunk)
                copied = zlib.crc32(chunk, copied)
            file.write(bytes(-size % BLOCK) + END)
        if copied != crc:
            self._lake.storage.delete(name)
            raise Unreadable("it changed while it was being read")
        return id_of(digest), Pointer(pack=name, pack_offset=BLOCK, pack_length=size)


class Unreadable(Exception):
    """A file could not be copied, through no fault of the lake."""


def _source_chunks(source: IO[bytes]) -> Iterator[bytes]:
    try:
        yield from _chunks(source)
    except OSError as error:
        raise Unreadable(error.strerror) from None


class PackReader(ExitStack):
    """Reads and verifies the bytes that rows point to, and keeps recent packs open."""

    def __init__(self, lake: Lake) -> None:
        super().__init__()
        self._lake = lake
        self._files: dict[str, Any] = {}

    def read(self, row: Mapping[str, Any]) -> bytes:
        """Return the bytes at a row's `pack`, `pack_offset` and `pack_length`. Raises `Damaged`."""
        name, offset, length = row["pack"], row["pack_offset"], row["pack_length"]
        stored = self._open(name).read_at(BLOCK + length, offset - BLOCK) if offset < self._open(name).size() else b""
        data = bytes(stored[BLOCK:])
        if len(data) < length:
            raise Damaged(self._lake, name, "is cut short")
        if not _is_intact(stored[:BLOCK], data):
            raise Damaged(self._lake, name, "has bytes that fail their checksum")
        return data

    def verify(self, row: Mapping[str, Any]) -> None:
        """Raise `Damaged` if `read` would, without ever holding much in memory."""
        if (row["pack_length"] or 0) <= _CHUNK:
            self.read(row)
            return
        member, crc = _member(self._open(row["pack"]).read_at(BLOCK, row["pack_offset"] - BLOCK)), 0
        if member and not member.linkname:  # a photo from before there were checksums
            self.read(row)
            return
        for chunk in _chunks(self.open(row)):
            crc = zlib.crc32(chunk, crc)
        if member is None or (member.size, member.linkname) != (row["pack_length"], _in_words(crc)):
            raise Damaged(self._lake, row["pack"], "has bytes that fail their checksum")

    def open(self, row: Mapping[str, Any]) -> IO[bytes]:
        """Return the bytes that a row points to as a file, unverified. It lasts until another pack is read."""
        file = self._open(row["pack"])
        if file.size() < row["pack_offset"] + row["pack_length"]:
            raise Damaged(self._lake, row["pack"], "is cut short")
        return window(file, row["pack_offset"], row["pack_length"])

    def _open(self, name: str | None) -> Any:
        if name is None:
            raise Damaged(self._lake, "an original", "is no longer stored")
        if name not in self._files:
            if len(self._files) == _OPEN_PACKS:
                self.close()
                self._files.clear()
            try:
                self._files[name] = self.enter_context(self._lake.storage.open(name))
            except FileNotFoundError:
                raise Damaged(self._lake, name, "is missing") from None
        return self._files[name]


def window(file: Any, offset: int, length: int) -> IO[bytes]:
    """Return part of a storage's open file as a file by itself, which is read in pieces that suit S3."""
    return io.BufferedReader(_Window(file, offset, length), _READ)


class _Window(io.RawIOBase):
    def __init__(self, file: Any, offset: int, length: int) -> None:
        self._file, self._offset, self._length, self._at = file, offset, length, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._length)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self._length - self._at)
        data = self._file.read_at(size, self._offset + self._at) if size > 0 else b""
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, _CHUNK), b"")


def sizes(lake: Lake, folders: Iterable[str] = (ORIGINALS, CROPS)) -> dict[str, int]:
    """Return the size of each pack under these folders."""
    entries = (entry for folder in folders for entry in lake.storage.entries(folder, recursive=True))
    return {"/".join(entry.path.split("/")[-3:]): entry.size for entry in entries if entry.extension == "tar"}


def members(lake: Lake, pack: str) -> Iterator[tuple[str, Pointer]]:
    """Yield the name and place of each member, as far as the pack can be read."""
    with lake.storage.open(pack) as file:
        offset = BLOCK
        while offset < file.size() and (member := _member(file.read_at(BLOCK, offset - BLOCK))):
            yield member.name, Pointer(pack=pack, pack_offset=offset, pack_length=member.size)
            offset = _end(offset, member.size) + BLOCK


def keep_only(lake: Lake, pack: str, kept: Iterable[tuple[int, int]]) -> None:
    """Erase all of a pack but the members at these offsets and lengths, which keep their places."""
    gaps, end = [], 0
    for offset, length in sorted(kept):
        gaps += [(end, offset - BLOCK)] if offset - BLOCK > end else []
        end = _end(offset, length)
    with lake.storage.open(pack) as old:
        size = old.size()
        gaps = [(start, stop) for start, stop in gaps if start < size]
        if size <= end + len(END) and all(old.read_at(BLOCK, start) == _filler(stop - start) for start, stop in gaps):
            return
        with lake.replacing(pack) as new:
            at = 0
            for start, stop in [*gaps, (min(end, size), None)]:
                for place in range(at, start, _CHUNK):
                    new.write(old.read_at(min(_CHUNK, start - place), place))
                if stop is not None:
                    new.write(_filler(stop - start))
                    for place in range(start + BLOCK, stop, _CHUNK):
                        new.write(bytes(min(_CHUNK, stop - place)))
                    at = stop
            new.write(END)


def _end(offset: int, length: int) -> int:
    return offset + length + -length % BLOCK


def _filler(size: int) -> bytes:
    """Return the header of zeros that fill so many bytes with it, so that the pack stays a plain tar file."""
    return _header("erased", size - BLOCK, "")


def _header(name: str, size: int, checksum: str) -> bytes:
    member = tarfile.TarInfo(name)
    member.size, member.linkname = size, checksum
    return member.tobuf(tarfile.GNU_FORMAT)


def _member(header: bytes) -> tarfile.TarInfo | None:
    try:
        return tarfile.TarInfo.frombuf(header, "ascii", "replace")
    except tarfile.HeaderError:
        return None


def _checksum(data: bytes) -> str:
    return _in_words(zlib.crc32(data))


def _in_words(crc: int) -> str:
    return f"crc32-{crc:08x}"


def _is_intact(header: bytes, data: bytes) -> bool:
    if (member := _member(header)) is None or member.size != len(data):
        return False
    if member.linkname:
        return member.linkname == _checksum(data)
    # Lake format 1 stored no checksums. An original is named by its hash, and no crop holds a block of zeros.
    return image_id(data) == member.name if _ORIGINAL.fullmatch(member.name) else bytes(BLOCK) not in data

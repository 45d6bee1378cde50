"""Packs: uniquely named tar files that hold image bytes. Committed rows point into them."""

import tarfile
import uuid
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from typing import Any, BinaryIO, TypedDict

from emotionet_jobs.lake.commits import Lake

ORIGINALS, CROPS = "originals", "crops"
PACK_BYTES = 256 << 20
_OPEN_PACKS = 64


class Pointer(TypedDict):
    pack: str
    pack_offset: int
    pack_length: int


class PackWriter(ExitStack):
    """Appends to packs under `ORIGINALS` or `CROPS`. They are durable once the block ends. Not thread-safe."""

    def __init__(self, lake: Lake, kind: str) -> None:
        super().__init__()
        self._lake, self._folder = lake, f"{kind}/{lake.run}"
        self._file: BinaryIO | None = None
        self._name, self._size = "", 0

    def add(self, name: str, data: bytes) -> Pointer:
        """Store bytes. `name` starts with the image's id, which is how `erase` finds them."""
        if self._file is None or self._size > PACK_BYTES:
            self.close()
            self._name, self._size = f"{self._folder}/{uuid.uuid4().hex}.tar", 0
            self._file = self.enter_context(self._lake.storage.write(self._name))
            self.callback(self._file.write, bytes(2 * tarfile.BLOCKSIZE))  # the end-of-archive mark
        member = tarfile.TarInfo(name)
        member.size = len(data)
        header, padding = member.tobuf(tarfile.USTAR_FORMAT), bytes(-len(data) % tarfile.BLOCKSIZE)
        self._file.write(header)
        self._file.write(data)
        self._file.write(padding)
        offset = self._size + len(header)
        self._size = offset + len(data) + len(padding)
        return Pointer(pack=self._name, pack_offset=offset, pack_length=len(data))


class PackReader(ExitStack):
    """Reads the bytes that rows point to, and keeps recent packs open."""

    def __init__(self, lake: Lake) -> None:
        super().__init__()
        self._lake = lake
        self._files: dict[str, Any] = {}

    def read(self, row: Mapping[str, Any]) -> bytes:
        """Return the bytes at a row's `pack`, `pack_offset` and `pack_length`."""
        name = row["pack"]
        if name not in self._files:
            if len(self._files) == _OPEN_PACKS:
                self.close()
                self._files.clear()
            self._files[name] = self.enter_context(self._lake.storage.open(name))
        data: bytes = self._files[name].read_at(row["pack_length"], row["pack_offset"])
        if len(data) < row["pack_length"]:
            raise OSError(f"{self._lake.location}/{name} is shorter than the lake's tables say")
        return data


def erase(lake: Lake, pack: str, image_ids: Collection[str]) -> None:
    """Replace a pack by a copy with zeros in place of these images, so that every other pointer still holds."""
    data = bytearray(lake.storage.read(pack))
    with lake.storage.open(pack) as file, tarfile.open(fileobj=file, mode="r:") as archive:
        spans = [(m.offset_data, m.size) for m in archive if m.name.split("-")[0].split(".")[0] in image_ids]
    spans = [(start, size) for start, size in spans if data.count(0, start, start + size) < size]
    for start, size in spans:
        data[start : start + size] = bytes(size)
    if spans:
        with lake.replacing(pack) as copy:
            copy.write(data)

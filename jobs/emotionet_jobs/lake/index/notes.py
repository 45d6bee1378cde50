"""Small derived files of JSON. Each carries a checksum, and one that fails it counts as absent."""

import json
import zlib
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from emotionet_jobs.lake.commits import Lake


def read(lake: Lake, name: str) -> Any:
    """Return what a note says, or None."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        stored = json.loads(lake.storage.read(name))
        if stored["crc32"] == _checksum(stored["note"]):
            return stored["note"]
    return None


def write(lake: Lake, name: str, note: Any) -> None:
    lake.storage.make_folder(name.rpartition("/")[0])
    with lake.replacing(name) as file:
        file.write(json.dumps({"crc32": _checksum(note), "note": note}).encode())


def write_for_folder(lake: Lake, name: str, note: Any, files: Collection[str]) -> None:
    """Write a note that describes some files beside it, and delete the others."""
    write(lake, name, note)
    folder = name.rpartition("/")[0]
    for other in {f"{folder}/{entry}" for entry in lake.storage.names(folder)} - {name, *files}:
        lake.storage.delete(other)


def _checksum(note: Any) -> int:
    return zlib.crc32(json.dumps(note).encode())

"""The folder that an export fills, which shows nothing until all is written, and its checksums."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from emotionet_schemas.errors import UserError

DATASHEET, CHECKSUMS = "README.md", "SHA256SUMS"
_UNFINISHED = ".unfinished"


@contextmanager
def filling(out: Path) -> Iterator[Path]:
    """Yield a hidden folder, whose content becomes that of `out` if the block ends well."""
    if (given := out.exists()) and not (out.is_dir() and all(path.name == _UNFINISHED for path in out.iterdir())):
        raise UserError(f"{out} already exists: name a new or empty folder")
    out = out.resolve()
    # A folder that was given stays the same folder, as it may be a mount point or the working directory.
    scratch = out / _UNFINISHED if given else out.with_name(f".{out.name}{_UNFINISHED}")
    scratch.mkdir(parents=True, exist_ok=True)
    with (scratch / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"another export is writing {out}") from None
        try:
            folder = scratch / "partial"
            shutil.rmtree(folder, ignore_errors=True)  # what a killed export left
            folder.mkdir()
            yield folder
            if given:
                for path in sorted(folder.iterdir(), key=lambda path: (path.name == DATASHEET, path.is_file())):
                    path.rename(out / path.name)
            else:
                folder.rename(out)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)  # on NFS, the open lock keeps the folder


def write_checksums(folder: Path) -> dict[str, str]:
    """List every file as `sha256sum` does. Return the checksums of those at the top, the list itself among them."""
    tops = {}
    paths = sorted(folder.iterdir())
    with (folder / CHECKSUMS).open("wb") as listing:
        for name in (name for path in paths for name in _files(folder, path.name)):
            checksum = _sha256(f"{folder}/{name}")
            escaped = name.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")
            listing.write(b"\\" * (escaped != name) + os.fsencode(f"{checksum}  {escaped}\n"))
            if "/" not in name:
                tops[name] = checksum
    return tops | {CHECKSUMS: _sha256(f"{folder}/{CHECKSUMS}")}


def _files(folder: Path, name: str) -> Iterator[str]:
    if not (folder / name).is_dir():
        yield name
        return
    for entry in sorted(os.scandir(folder / name), key=lambda entry: entry.name):
        yield from _files(folder, f"{name}/{entry.name}") if entry.is_dir() else [f"{name}/{entry.name}"]


def _sha256(path: str) -> str:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs as much as hashing a crop)
        digest = hashlib.sha256()
        while chunk := file.read(1 << 16):
            digest.update(chunk)
    return digest.hexdigest()

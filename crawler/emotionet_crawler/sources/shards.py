"""img2dataset's tar shards. They hold the images, so nothing is downloaded."""

import itertools
import json
import tarfile
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa

from emotionet_crawler.sources import columns
from emotionet_crawler.sources.hits import Hit, text
from emotionet_schemas.errors import UserError
from emotionet_schemas.statuses import EXPLICIT

_IMAGES = ("jpg", "jpeg", "png", "webp")
_MAX_JSON_BYTES = 1 << 20


def read_shard(file: BinaryIO, name: str) -> Iterator[Hit]:
    """Yield a shard's samples. Each one's `mirror` tells where its bytes lie."""
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            files = (member for member in archive if member.isfile() and "/._" not in f"/{member.name}")
            for key, members in itertools.groupby(files, lambda member: member.name.rpartition(".")[0]):
                sample = {member.name.rpartition(".")[2].lower(): member for member in members}
                if image := next((sample[kind] for kind in _IMAGES if kind in sample), None):
                    about = json.loads(_read(archive, sample.get("json")) or "{}")
                    if not (url := text(about, "url")):
                        raise UserError(f"{name} is not a shard of img2dataset: {key!r} has no JSON with a url")
                    yield Hit(
                        url,
                        caption=text(about, "caption") or text(about, "TEXT") or _read(archive, sample.get("txt")),
                        licence=text(about, "licence") or text(about, "license") or text(about, "LICENSE"),
                        author=text(about, "author") or text(about, "creator"),
                        mirror=f"{name}#{image.offset_data}+{image.size}",
                        screened=EXPLICIT if _is_explicit(about) else None,
                    )
    except (tarfile.TarError, ValueError, RecursionError):
        raise UserError(f"{name} is damaged, or is not an uncompressed tar shard") from None


def _is_explicit(about: dict[str, Any]) -> bool:
    """img2dataset copies the columns of its list that it is asked to."""
    flags = [ascii(value).strip("'") for name, value in about.items() if columns.is_flag(name)]
    return bool(flags) and any(columns.raised(pa.array(flags)).to_pylist())


def _read(archive: tarfile.TarFile, member: tarfile.TarInfo | None) -> str | None:
    file = member and archive.extractfile(member)
    return file.read(_MAX_JSON_BYTES).decode() if file else None


def place_of(mirror: str) -> tuple[str, int, int]:
    """Return the shard, offset and length of a sample's bytes."""
    shard, _, span = mirror.rpartition("#")
    offset, length = map(int, span.split("+"))
    return shard, offset, length

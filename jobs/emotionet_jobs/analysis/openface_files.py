"""Writes a CSV for each video, as OpenFace does, from `inspect` or from a lake."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import pyarrow as pa

from emotionet_jobs.terminal import formats
from emotionet_udf.video import openface


def csv_names(videos: Sequence[Path]) -> list[Path]:
    """Name each absolute path's CSV, with as many of its folders, and its own suffix, as tell it from the others."""
    root = os.path.commonpath([video.parent for video in videos]) if videos else ""
    names = [video.relative_to(root) for video in videos]
    uses = Counter(str(form).casefold() for name in names for form in {name, name.with_suffix("")})
    stems = (name if uses[str(name.with_suffix("")).casefold()] > 1 else name.with_suffix("") for name in names)
    return [stem.with_name(f"{stem.name}.csv") for stem in stems]


def text_of(rows: Iterable[pa.Table], aus: Collection[int]) -> Iterable[str]:
    return formats.formatted(openface.schema(aus), (openface.converted(some, aus) for some in rows), "csv")


def write(path: Path, text: Iterable[str]) -> None:
    """Write a file that has its name only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}.partial")
    try:
        with partial.open("w", encoding="utf-8", newline="") as file:
            file.writelines(text)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

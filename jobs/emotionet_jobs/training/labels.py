"""AU labels, and the plain CSV that holds them."""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emotionet_crawler.sources.tabular import Cells, read_rows
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import AUS, INTENSITIES
from emotionet_udf.recognition.discriminant import ABSENT, UNCODED, UNGRADED

TEST = "test"

_AU_NAME = re.compile(r"au[ _-]?(\d{1,2})", re.IGNORECASE)
_TELLING_ONES = 20  # a database with fewer may only happen to show nothing above A
_PHOTO: dict[int | None, bool | None] = {1: True, UNGRADED: True, ABSENT: False, UNCODED: None}
_WORDS = (
    dict.fromkeys(("", "na", "n/a", "nan", "null", "none", "-", "?"), UNCODED)
    | {"true": UNGRADED, "yes": UNGRADED, "false": ABSENT, "no": ABSENT}
    | {letter: level for level, letter in enumerate(INTENSITIES.lower(), 1)}
)
_NUMBERS: dict[float, int] = {level: level if 0 <= level <= 5 else UNCODED for level in (-1, *range(6), 9, 999)}


class Sample(NamedTuple):
    """One labelled image, or one frame of a video."""

    path: str
    subject: str
    database: str
    levels: tuple[int, ...]  # for each of AUS: UNCODED, ABSENT, 1 to 5, or UNGRADED
    frame: int | None = None  # counted from 0
    split: str = ""
    photo: bool | None = None
    tag: str = ""


def in_order(levels: Mapping[int, int]) -> tuple[int, ...]:
    return tuple(levels.get(au, UNCODED) for au in AUS)


def presence(level: int) -> int:
    """Forget a label's intensity."""
    return UNGRADED if level > ABSENT else level


def parse_level(cell: str, path: Path, line: int) -> int:
    if (level := _level(cell)) is None:
        raise UserError(
            f"{path}, line {line}: {cell[:40]!r} is not an intensity (0 to 5, A to E, or empty if not coded)"
        )
    return level


@lru_cache(maxsize=256)
def _level(cell: str) -> int | None:
    word = cell.strip("' ").lower()
    return _WORDS.get(word, _NUMBERS.get(number(word)))


def number(text: str) -> float:
    """Return NaN for what is not a number."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan


def au_columns(header: Cells, path: Path) -> dict[int, int]:
    """Return the position of each of our AUs in a header that spells them au04, AU4 or 'AU 4'."""
    matches = ((_AU_NAME.fullmatch(name.strip("' ")), at) for at, name in enumerate(header))
    found = [(int(match[1]), at) for match, at in matches if match and int(match[1]) in AUS]
    if repeated := [au for au, at in found if dict(found)[au] != at]:
        raise UserError(f"{path} has two columns for AU {repeated[0]}")
    if not found:
        raise UserError(f"{path} has no column for any of the AUs {', '.join(map(str, AUS))}: name them like au12")
    return dict(found)


def read_csv(path: Path, images: Path | None = None) -> list[Sample]:
    """Read a table with the columns image and au01..., and optionally subject, database, split, photo and tag."""
    rows = read_rows(path, lambda cells: "image" in map(str.lower, cells), "a header with a column named image")
    samples = list(_samples(path, rows, (images or path.parent).absolute()))
    # Nothing but 0 and 1, in a column or in a whole database, means presence and not intensity A.
    levels = np.array([sample.levels for sample in samples]).reshape(-1, len(AUS))
    databases = np.unique([sample.database for sample in samples], return_inverse=True)[1]
    ones, grades = levels == 1, (levels > 1) & (levels < UNGRADED)
    binary = (np.bincount(databases, ones.sum(axis=1)) >= _TELLING_ONES) & (
        np.bincount(databases, grades.sum(axis=1)) == 0
    )
    levels[ones & (binary[databases, None] | ~grades.any(axis=0))] = UNGRADED
    return [sample._replace(levels=tuple(row)) for sample, row in zip(samples, levels.tolist(), strict=True)]


def _samples(path: Path, rows: Iterator[tuple[int, Cells]], folder: Path) -> Iterator[Sample]:
    header = [name.lower() for name in next(rows)[1]]
    columns = au_columns(header, path)
    if repeated := [name for name in ("image", *Sample._fields) if header.count(name) > 1]:
        raise UserError(f"{path} has two columns named {repeated[0]}")
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise UserError(
                f"{path}, line {line}: more cells than the header has; quote any text that holds the separator"
            )
        cells += [""] * len(header)
        named = dict(zip(header, cells, strict=False))
        if not named["image"] or "\0" in named["image"]:
            raise UserError(f"{path}, line {line}: the column image holds no file name")
        if (photo := _level(named.get("photo", ""))) not in _PHOTO:
            raise UserError(f"{path}, line {line}: photo must be 1, 0 or empty, not {named['photo'][:40]!r}")
        words = {name: unicodedata.normalize("NFKC", named.get(name, "")).lower() for name in Sample._fields}
        image = str(folder / named["image"].replace("\\", "/"))
        yield Sample(
            image,
            words["subject"] or image,
            words["database"] or path.stem,
            in_order({au: parse_level(cells[at], path, line) for au, at in columns.items()}),
            split=words["split"],
            photo=_PHOTO[photo],
            tag=words["tag"],
        )

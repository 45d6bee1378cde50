"""What labels say of a face, and the words and numbers in which they say it."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emotionet_crawler.sources.tabular import Cells
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import INTENSITIES
from emotionet_udf.recognition.discriminant import ABSENT, UNCODED, UNGRADED, Levels

TEST = "test"
OTHER = "other"  # a look that is no emotion, such as talking

_AU_NAME = re.compile(r"au[ _-]?0?(\d{1,2})", re.IGNORECASE | re.ASCII)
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
    levels: Mapping[int, int]  # ABSENT, 1 to 5 or UNGRADED, for each AU that is coded
    frame: int | None = None  # counted from 0
    split: str = ""
    photo: bool | None = None
    tag: str = ""
    hidden: tuple[str, ...] | None = None  # the parts that cannot be seen; None where the labels do not say
    looks: tuple[str, ...] = ()  # one or two basic emotions, the stronger first, or OTHER; empty where not said
    columns: Mapping[str, str] = {}  # the label file's other columns
    unlike: tuple[str, ...] = ()  # basic emotions that it does not show, where `looks` is not said


def labelled_aus(samples: Iterable[Sample]) -> list[int]:
    """Return the AUs that any of the samples is coded for."""
    return sorted({au for sample in samples for au in sample.levels})


def level_matrix(samples: Sequence[Sample], aus: Sequence[int]) -> Levels:
    """Return (samples, aus) levels, which are UNCODED where a sample does not say."""
    levels = (sample.levels.get(au, UNCODED) for sample in samples for au in aus)
    return np.fromiter(levels, np.int32).reshape(len(samples), len(aus))


def presence(level: int) -> int:
    """Forget a label's intensity."""
    return UNGRADED if level > ABSENT else level


def parse_level(cell: str, path: Path, line: int) -> int:
    if (level := level_of(cell)) is None:
        raise UserError(
            f"{path}, line {line}: {cell[:40]!r} is not an intensity (0 to 5, A to E, or empty if not coded)"
        )
    return level


@lru_cache(maxsize=256)
def level_of(cell: str) -> int | None:
    word = cell.strip("' ").lower()
    return _WORDS.get(word, _NUMBERS.get(number(word)))


def number(text: str) -> float:
    """Return NaN for what is not a number."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan


def au_columns(header: Cells, path: Path) -> dict[int, int]:
    """Return the position of each AU in a header that spells them au04, AU4 or 'AU 4'."""
    matches = ((_AU_NAME.fullmatch(name.strip("' ")), at) for at, name in enumerate(header))
    found = [(int(match[1]), at) for match, at in matches if match and int(match[1])]
    if repeated := [au for au, at in found if dict(found)[au] != at]:
        raise UserError(f"{path} has two columns for AU {repeated[0]}")
    return dict(found)

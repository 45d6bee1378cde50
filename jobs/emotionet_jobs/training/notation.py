"""Reads the cells that coders write in words: a face's FACS code, its hidden parts and its look."""

import re
import unicodedata
from functools import lru_cache

from emotionet_jobs.training.labels import OTHER
from emotionet_schemas.facs import BASIC_EMOTIONS, INTENSITIES, NEUTRAL, PARTS
from emotionet_udf.recognition.discriminant import UNGRADED

# A side (left, right, unilateral, asymmetric) or a lip (top, bottom), the code, and an intensity.
_CODE = re.compile(
    r"(?:au|ad)?(?:[lruatb]|[lr][tb]|[tb][lr]|[mgv])?(?:au|ad)?0?(\d{1,2})[lr]?(?:([a-e])|[(:]([a-e1-5])\)?)?[lr]?",
    re.ASCII,
)
_LOOSE = re.compile(r"\b(au|ad)[ _-]+(?=[lrutb]?\d)|(?<=\d) +(?=[a-e(]\b)")
_WHOLE_NUMBER = re.compile(r"^(\d+)[.,]0+$")  # a lone AU, which a spreadsheet took for a number
_NO_AU = {"0", "00", "au0", "au00", "au 0", "none", NEUTRAL}
_UNSAID = {"", "na", "n/a", "nan", "null", "-", "?"}
# FACS's codes for what cannot be scored.
UNSEEN = {70: ("brows",), 71: ("eyes",), 72: ("nose", "mouth", "chin"), 73: tuple(PARTS), 74: tuple(PARTS)}
_SINGULAR = {"brow": "brows", "eyebrows": "brows", "eye": "eyes"}
_NOUNS = {
    "happiness": "happy",
    "sadness": "sad",
    "fear": "fearful",
    "anger": "angry",
    "surprise": "surprised",
    "disgust": "disgusted",
    "contempt": OTHER,
}


@lru_cache(maxsize=4096)
def facs_code(cell: str) -> dict[int, int] | None:
    """Return the level of each AU in `1C+2B+L14+25`, or None if the face was not coded. Do not alter the result."""
    text = _WHOLE_NUMBER.sub(r"\1", unicodedata.normalize("NFKC", cell).lower().strip("'= "))
    if text in _UNSAID:
        return None
    if text in _NO_AU:
        return {}
    levels: dict[int, int] = {}
    for word in _words(_LOOSE.sub(r"\1", text)):
        if not (match := _CODE.fullmatch(word)) or not int(match[1]):
            raise ValueError(f"{word[:40]!r} is not a FACS code: write them like 1C+2B+L14+25, or 0 for no AU")
        au, grade = int(match[1]), match[2] or match[3]
        level = UNGRADED if not grade else int(grade) if grade.isdigit() else INTENSITIES.lower().index(grade) + 1
        # Of L12A+R12C, the stronger side counts.
        levels[au] = max(level, levels.get(au, level), key=lambda level: level % UNGRADED)
    return levels


@lru_cache(maxsize=256)
def hidden_parts(cell: str) -> tuple[str, ...] | None:
    """Return the parts that a cell lists. An empty cell hides nothing, and `?` does not say."""
    text = cell.lower().strip("[] ").replace("'", "").replace('"', "")
    if text in ("", "none", "no", "0", "-"):
        return ()
    if text in _UNSAID:
        return None
    words = {_SINGULAR.get(word, word) for word in _words(text)}
    if wrong := sorted(words.difference(PARTS)):
        raise ValueError(f"hidden lists parts out of {', '.join(PARTS)}, not {wrong[0][:40]!r}")
    return tuple(part for part in PARTS if part in words)


@lru_cache(maxsize=256)
def look(cell: str) -> tuple[str, ...]:
    """Return the one or two names in `happy` or `angry+disgusted`."""
    if cell.lower() in _UNSAID:
        return ()
    names = tuple(dict.fromkeys(_NOUNS.get(word, word) for word in _words(cell.lower())))
    if not 0 < len(names) <= 2 or not set(names) <= {*BASIC_EMOTIONS, OTHER}:
        known = ", ".join([*BASIC_EMOTIONS, OTHER])
        raise ValueError(f"looks is one of {known}, or two joined by +, not {cell[:40]!r}")
    return names


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s+,;|/&]+", text)

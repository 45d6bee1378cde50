"""Emotions, AUs and licences as people write them. A wrong name gets the nearest right ones."""

import difflib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from emotionet_crawler.vocabulary.synset import plain
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import BASIC_EMOTIONS, EMOTIONS, INTENSITIES, LAST_AU, NEUTRAL, PARTS, au_column, au_name

LONGEST_NAME = 200
NO_PART = "none"
_LISTED = 25
_FORMS = {
    "happy": ("happily", "happiness", "joy", "joyful"),
    "sad": ("sadly", "sadness"),
    "fearful": ("fearfully", "fear", "afraid", "scared"),
    "angry": ("angrily", "anger"),
    "surprised": ("surprise",),
    "disgusted": ("disgustedly", "disgust"),
    "awed": ("awe",),
    "hatred": ("hate",),
}
_STEMS = {form: stem for stem, forms in _FORMS.items() for form in forms}
_CODES = {au_name(au): au for au in range(1, LAST_AU + 1) if au_name(au) != au_name(0)}
_AU = re.compile(r"(?:au[ _-]?)?(\d+|[a-z][a-z _-]*[a-z])\s*(?:(?:(>=|[:=])\s*([a-e0-5])|([a-e]))(\+?))?", re.ASCII)
_AU_SEPARATOR = re.compile(r",|\+(?=\s*[0-9a-z])")


@dataclass(frozen=True)
class AuTerm:
    """An AU that is present, or has an intensity (0 for absent), or at least that intensity."""

    au: int
    level: int | None = None
    at_least: bool = False

    def __str__(self) -> str:
        name = f"AU {self.au} ({au_name(self.au)})"
        if not self.level:
            return name if self.level is None else f"no {name}"
        return f"{name} at intensity {INTENSITIES[self.level - 1]}{' or more' if self.at_least else ''}"


def emotion(text: str) -> str:
    """Return the category that `happiness`, `Happily-Surprised` or `surprise and joy` stands for."""
    known = {_stems(name): name for name in (*EMOTIONS, NEUTRAL)}
    if name := known.get(_stems(text)):
        return name
    spellings = {name: name for name in known.values()} | _STEMS
    near = [spellings[word] for word in close(text, spellings)]
    raise unknown(text, "an emotion category", known.values(), near)


def basic_emotion(text: str) -> str:
    if (name := emotion(text)) not in BASIC_EMOTIONS:
        raise unknown(text, "a basic emotion", BASIC_EMOTIONS, [])
    return name


def part(text: str) -> str:
    """Return the part of the face that a word names, or NO_PART."""
    if (name := plain(text)) not in (known := [*PARTS, NO_PART]):
        raise unknown(text, "a part of the face", known)
    return name


def _stems(text: str) -> frozenset[str]:
    return frozenset(_STEMS.get(word, word) for word in plain(text).split() if word != "and")


def au_terms(text: str) -> list[AuTerm]:
    """Read `12`, `AU12`, `jaw drop`, `1:C`, `1C`, `1:3`, `1:C+` or `4:0`, or several as in `6+12`."""
    return [_au_term(term.strip()) for term in _AU_SEPARATOR.split(text.lower())]


def _au_term(text: str) -> AuTerm:
    match = _AU.fullmatch(text) if len(text) <= LONGEST_NAME else None
    if not match:
        raise UserError(
            f"cannot read the AU {text!r}: write 12, 12:C, or 12:C+ for at least C (intensities are A to E)"
        )
    name, sign, grade, bare_grade, plus = match.groups()
    by_name = {plain(words): au for words, au in _CODES.items()}
    au = int(name) if name.isdigit() else by_name.get(plain(name), 0)
    if not 0 < au <= LAST_AU:
        near = [f"{_CODES[words]} ({words})" for words in close(name, _CODES)]
        raise unknown(name, "an AU", list(map(str, _CODES.values())), near)
    if not (grade := grade or bare_grade):
        return AuTerm(au)
    level, at_least = (
        int(grade) if grade.isdigit() else INTENSITIES.index(grade.upper()) + 1,
        sign == ">=" or bool(plus),
    )
    if at_least and not level:
        raise UserError(f"{text!r} would match every face: the least intensity is A")
    return AuTerm(au, level, at_least)


def question(text: str) -> str:
    """Return the one AU, as `au12`, or the emotion that an audit asks about."""
    try:
        first, *more = au_terms(text)
    except UserError:
        if any(letter.isdigit() for letter in text):
            raise
        return emotion(text)
    if more or first.level is not None:
        raise UserError(f"an audit asks whether one AU is present, such as 12, and not {text[:LONGEST_NAME]!r}")
    return au_column(first.au)


def intensities(face: Mapping[str, Any]) -> dict[int, str]:
    """Return the letter of each AU that is present in a row, which is empty where the model does not grade it."""
    return {au: INTENSITIES[level - 1] if (level := face.get(au_column(au))) else "" for au in face.get("aus") or ()}


def licences(text: str, known: Collection[str]) -> list[str]:
    """Return the known licences that a name stands for. `cc-by` is every version of CC BY, but never CC BY-NC."""
    wanted = re.findall(r"[^\W\d_]+|\d+", text.lower())
    found = []
    for name in known:
        parts = re.findall(r"[^\W\d_]+|\d+", name.lower())
        rest = parts[len(wanted) :]
        if wanted and parts[: len(wanted)] == wanted and (not rest or (rest[0].isdigit() and wanted != ["cc"])):
            found.append(name)
    if not found:
        raise unknown(text, "a licence in this lake", known)
    return found


def unknown(text: str, what: str, known: Collection[str], near: list[str] | None = None) -> UserError:
    """Return the error for a wrong name, with the nearest names or else the choices."""
    near = close(text, known) if near is None else near
    if near:
        hint = f"did you mean {' or '.join(dict.fromkeys(near))}?"
    elif known:
        hint = f"choose from {', '.join(list(known)[:_LISTED])}{', ...' if len(known) > _LISTED else ''}"
    else:
        hint = "it has none"
    return UserError(f"{text[:LONGEST_NAME]!r} is not {what}: {hint}")


def close(text: str, known: Collection[str]) -> list[str]:
    spelt = {plain(name): name for name in known}
    return [spelt[name] for name in difflib.get_close_matches(plain(text[:LONGEST_NAME]), spelt, 3, 0.7)]

"""Turns what a coder says of a face into a row of `reviews`."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emotionet_jobs.analysis import terms
from emotionet_jobs.lake import models
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.training import notation
from emotionet_schemas.coding import coded_aus
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import EMOTIONS, NEUTRAL, PARTS, au_column
from emotionet_schemas.series import BOX
from emotionet_schemas.statuses import ANSWERS, Verdict
from emotionet_schemas.views import AUS_ONLY
from emotionet_udf.recognition.discriminant import ABSENT, UNCODED, UNGRADED
from emotionet_udf.recognition.emotions import HALVES, categorise

LONGEST_CODER = 100
NO_EMOTION = "none"  # the coder finds that no category fits
PLACE = ("image_id", "face_id", *BOX, "model_id")
_PARTICIPLES = {"accepted": Verdict.ACCEPT, "rejected": Verdict.REJECT, "withdrawn": Verdict.WITHDRAW}
_UNSHOWABLE = ("Cc", "Cs", "Zl", "Zp")

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Codes:
    """What a coder says of a face. What is left unsaid stays as it is."""

    levels: Mapping[int, int] = field(default_factory=dict)  # ABSENT, 1 to 5 or UNGRADED
    hidden: tuple[str, ...] | None = None
    emotion: str | None = None
    complete: bool = False  # any other AU that can be seen is absent

    @classmethod
    def read(cls, facs: str, hidden: str | None, emotion: str, levels: Mapping[int, int] | None = None) -> "Codes":
        """Read a FACS code such as `6B+12C`, the hidden parts, and an emotion, as they were typed."""
        try:
            code, parts = notation.facs_code(facs), None if hidden is None else notation.hidden_parts(hidden)
        except ValueError as error:
            raise UserError(str(error)) from None
        said = {**(code or {}), **(levels or {})}
        if unseen := [part for au in said for part in notation.UNSEEN.get(au, ()) if said[au] > ABSENT]:
            parts = tuple(part for part in PARTS if part in (*unseen, *(parts or ())))
        said = {au: level for au, level in said.items() if au not in notation.UNSEEN}
        if clash := [(au, part) for part in parts or () for au in PARTS[part] if said.get(au, ABSENT) > ABSENT]:
            raise UserError("AU {} cannot be coded with the {} hidden".format(*clash[0]))
        name = NO_EMOTION if emotion.lower() == NO_EMOTION else terms.emotion(emotion) if emotion else None
        return cls(said, parts, name, code is not None)


def coder_name(text: str) -> str:
    name = " ".join(unicodedata.normalize("NFC", text).split())
    if not name:
        raise UserError("a review needs its coder's name")
    if len(name) > LONGEST_CODER or any(unicodedata.category(letter) in _UNSHOWABLE for letter in name):
        raise UserError(f"a coder's name is at most {LONGEST_CODER} characters, and has no control character")
    return name


def verdict_of(text: str, audit: str | None) -> Verdict:
    allowed = [*(ANSWERS if audit else (Verdict.ACCEPT, Verdict.REJECT)), Verdict.WITHDRAW]
    if (verdict := _PARTICIPLES.get(text.lower(), text.lower())) not in allowed:
        raise terms.unknown(text, "an audit's answer" if audit else "a verdict", allowed, [])
    return Verdict(verdict)


def basis(model_id: str, reviews: Sequence[Row]) -> str:
    """Name the labels that a face has, so that a coder accepts only what they were shown."""
    return f"{model_id} {reviews[-1]['sequence']}" if reviews else model_id


def keeps_emotions(lake: Lake) -> bool:
    return not any((model_id or "").endswith(AUS_ONLY) for model_id in (models.chosen(lake), models.shown(lake)))


def labels_of(face: Row, aus: Iterable[int]) -> dict[str, Any]:
    """Return a model's row of `annotations` in the columns of a review."""
    levels = [(au, level) for au in coded_aus(aus) if (level := face[au_column(au)]) is not None]
    return {name: face[name] for name in ("aus", "hidden", "emotion", "basic_emotion")} | {"levels": levels}


def review(face: Row, coder: str, verdict: Verdict, **more: Any) -> dict[str, Any]:
    return {name: face[name] for name in PLACE} | {"coder": coder, "verdict": verdict.value, **more}


def recoded(before: Row | None, codes: Codes, aus: Sequence[int], emotions: bool) -> dict[str, Any]:
    """Return all the labels that a coder stands for: the codes, and the rest as it was shown `before`, if it was.

    They are stored whole, so that no later model changes a face that a person has checked.
    """
    if codes.emotion and not emotions:
        raise UserError("this lake was annotated with --no-emotions, and stores no coder's emotion either")
    before = before or {"aus": [], "levels": [], "hidden": [], "emotion": None, "basic_emotion": None}
    levels = dict.fromkeys(before["aus"], UNGRADED) | dict(before["levels"])
    hidden = before["hidden"] if codes.hidden is None else list(codes.hidden)
    if codes.hidden is None and hidden:  # a part in which an AU was coded can be seen
        hidden = [part for part in hidden if codes.levels.keys().isdisjoint(PARTS[part])]
    unseen = {au for part in hidden or () for au in PARTS[part]}
    levels = (dict.fromkeys(aus, ABSENT) if codes.complete else levels) | dict(codes.levels)
    levels = {au: levels[au] for au in sorted(levels) if au not in unseen}
    labels = {
        "aus": [au for au, level in levels.items() if level > ABSENT],
        "levels": [(au, level) for au, level in levels.items() if level != UNGRADED],
        "hidden": hidden,
    }
    return labels | (_emotions(before, levels, unseen.intersection(aus), codes.emotion) if emotions else {})


def _emotions(before: Row, levels: dict[int, int], unseen: set[int], said: str | None) -> dict[str, Any]:
    row = levels | dict.fromkeys(unseen, UNCODED)
    (prototype,) = categorise(list(row), np.array([[*row.values()]], np.int32), np.ones((1, len(row)), np.float32))
    was, present = set(before["aus"]), {au for au, level in levels.items() if level > ABSENT}
    name = before["emotion"]
    # An emotion that the coder does not speak of goes with the AUs that it rested on.
    undermined = bool(present - was) if name == NEUTRAL else not (was - present).isdisjoint(EMOTIONS.get(name, ()))
    if said:
        name = None if said == NO_EMOTION else said
    elif undermined or not (was or before["levels"]) or (was != present and before["basic_emotion"] is None):
        name = prototype.name
    halves = HALVES.get(name, (name,))
    basic = before["basic_emotion"] if before["basic_emotion"] in halves else halves[0]
    return {"emotion": name, "basic_emotion": basic, "prototype": prototype.name, "emotions": prototype.matches}

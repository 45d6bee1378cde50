"""A person's own baseline. FACS codes a change from the face at rest, so what the model sees at rest is taken off."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import NEUTRAL, PARTS
from emotionet_schemas.statuses import Status
from emotionet_udf.faces.face import Crop
from emotionet_udf.recognition.discriminant import Reals, sigmoid
from emotionet_udf.recognition.model import Model
from emotionet_udf.video.blocks import Arrays, Block, joined, scores_of, taken

NONE, TRACK, STRETCH, PHOTO = "none", "track", "stretch", "photo"

_TIME = r"(\d+(?::\d\d){0,2}(?:[.,]\d+)?) *s?"
_SPAN = re.compile(rf"{_TIME} *[-\u2013] *{_TIME}")
_MOST_SAMPLES = 5000  # frames of a track from which the rest is judged
_CALMEST = 0.25  # the share of a track's frames that is taken for its rest
_CLEARANCE = 1.5  # log odds by which an AU must rise above its rest
_SMILE_CLEARANCE = 0.5  # faint smiles are common, and lie close to the rest
_MOST_FEATURE = 2.5  # the intensity up to which something that never leaves a face is its shape, not an expression
_DOUBTFUL = 2.0  # the log odds below which a smile may be the shape of the mouth
_SMILE, _WITH_A_SMILE, EYES_CLOSED = 12, (6, 7, 10, 14, 25, 26), 43


class NoBaseline(UserError):
    """The baseline that was named shows no face to take it from."""

    status = Status.FAILED


@dataclass(frozen=True)
class Baseline:
    kind: str
    start: float = 0
    end: float = math.inf
    photo: Crop | None = None

    @classmethod
    def parse(cls, text: str) -> "Baseline | None":
        """Read "none", "track", or seconds such as "0-5" and "1:30-1:45". Other text `names_a_photo`."""
        if (word := text.strip().lower()) in (NONE, TRACK):
            return cls(TRACK) if word == TRACK else None
        match = _SPAN.fullmatch(word)
        start, end = map(_seconds, match.groups()) if match else (0, 0)
        if end <= start:
            raise UserError(f"the baseline {text!r} is no stretch of time: give its start and its end, such as 0-5")
        return cls(STRETCH, start, end)

    @classmethod
    def of_photo(cls, crops: Sequence[Crop]) -> "Baseline":
        if len(crops) != 1:
            raise NoBaseline(f"the baseline photo shows {len(crops) or 'no'} faces, and must show one")
        return cls(PHOTO, photo=crops[0])


class _Sample:
    """The scores of one track: all of them, or every second, fourth... once they are over `_MOST_SAMPLES`."""

    def __init__(self) -> None:
        self.parts: list[Arrays] = []
        self._seen, self._stride = 0, 1

    def add(self, scores: Arrays) -> None:
        count = len(scores["margins"])
        self.parts.append(taken(scores, np.arange(-self._seen % self._stride, count, self._stride)))
        self._seen += count
        while self._seen > _MOST_SAMPLES * self._stride:
            self.parts, self._stride = [taken(joined(self.parts), slice(None, None, 2))], 2 * self._stride


def names_a_photo(text: str) -> bool:
    return (word := text.strip().lower()) not in (NONE, TRACK) and not _SPAN.fullmatch(word)


def rests(blocks: Iterable[Block], baseline: Baseline, model: Model) -> dict[int, Arrays]:
    """Return what to take off the scores of each track that has a baseline. The blocks are linked."""
    if baseline.photo:
        rest = _rest(model, scores_of(model, [baseline.photo]))
        return dict.fromkeys(_mostly_alone(blocks), rest)
    samples, any_face = defaultdict[int, _Sample](_Sample), False
    for block in (block for block in blocks if block.faces):
        faces, any_face = block.faces, True
        seconds = block.frames["seconds"][faces["at"] - block.first]
        chosen = (baseline.start <= seconds) & (seconds <= baseline.end)
        for track in np.unique(faces["track"][chosen]).tolist():
            samples[track].add(taken(block.scores, chosen & (faces["track"] == track)))
    if any_face and not samples and baseline.kind == STRETCH:
        raise NoBaseline(f"no face is seen in the baseline, from {baseline.start:g} to {baseline.end:g} seconds")
    judge = _estimated_rest if baseline.kind == TRACK else _rest
    return {track: judge(model, joined(sample.parts)) for track, sample in samples.items()}


def less_rest(scores: Arrays, rest: Arrays) -> Arrays:
    changed = {name: scores[name] - values for name, values in rest.items()}
    return scores | changed | {"grades": np.maximum(changed["grades"], 1)}


def _rest(model: Model, scores: Arrays) -> Arrays:
    """Return the shifts after which these scores show no AU, and look neutral. What is clearly absent is left."""
    clearance = np.where(np.array(model.aus) == _SMILE, _SMILE_CLEARANCE, _CLEARANCE)
    margins = np.median(scores["margins"], axis=0)
    shift = np.where(_mostly_hidden(model, scores), 0, np.maximum(margins + clearance, 0))
    grades = np.where((shift > 0) & (margins >= 0), np.nan_to_num(np.median(scores["grades"], axis=0)) - 1, 0)
    away = np.array([-1 if look == NEUTRAL else 1 for look in model.looks])
    looks = away * np.maximum(away * np.median(scores["looks"], axis=0) + _SMILE_CLEARANCE, 0)
    return {"log_odds": shift, "margins": shift, "grades": grades, "looks": looks}


def _estimated_rest(model: Model, scores: Arrays) -> Arrays:
    """Take the calmest frames for the rest, but spare what may be an expression that lasts the whole track."""
    activity = sigmoid(scores["margins"]).sum(axis=1)
    calm = taken(scores, activity <= np.quantile(activity, _CALMEST))
    aus, low, high = (
        np.array(model.aus),
        np.median(calm["margins"], axis=0),
        np.quantile(scores["margins"], 0.9, axis=0),
    )
    # A smile is taken for the mouth's shape only if the model doubts it, and the track has a plain one besides.
    kept = (aus == _SMILE) & ((low >= _DOUBTFUL) | (high < low + _CLEARANCE))
    present = low >= 0
    spared = kept | np.isin(aus, (EYES_CLOSED, *(_WITH_A_SMILE if (kept & present).any() else ())))
    spared |= present & ~(np.median(calm["grades"], axis=0) < _MOST_FEATURE)
    rest = _rest(model, calm)
    is_happy = np.array([look == "happy" for look in model.looks], bool)
    looks = np.where(is_happy | (spared & present).any(), 0, rest.pop("looks"))
    return {name: np.where(spared, 0, values) for name, values in rest.items()} | {"looks": looks}


def _mostly_hidden(model: Model, scores: Arrays) -> Reals:
    parts = [part for part, odds in zip(model.parts, np.median(scores["hidden"], axis=0), strict=True) if odds >= 0]
    return np.array([any(au in PARTS[part] for part in parts) for au in model.aus])


def _mostly_alone(blocks: Iterable[Block]) -> list[int]:
    """Return the tracks that a photo can stand for. Nothing tells which of two faces side by side it shows."""
    lead = Counter[int]()
    for faces in (block.faces for block in blocks if block.faces):
        _, frames, counts = np.unique(faces["at"], return_inverse=True, return_counts=True)
        lead.update(faces["track"][counts[frames] == 1].tolist())
        lead.subtract(faces["track"][counts[frames] > 1].tolist())
    if lead and not +lead:
        raise NoBaseline("a baseline photo needs a video of one face; for several, name a stretch of time")
    return list(+lead)


def _seconds(text: str) -> float:
    return float(sum(float(part) * 60**power for power, part in enumerate(text.replace(",", ".").split(":")[::-1])))

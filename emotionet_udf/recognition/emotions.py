"""The emotion categories of the paper's Table 1, read off the AUs of a face."""

from collections.abc import Sequence
from typing import NamedTuple

from emotionet_schemas.facs import EMOTIONS, NEUTRAL, PAPER_AUS
from emotionet_udf.recognition.discriminant import ABSENT, UNGRADED, Levels, Reals

_TRACE, _MARKED = 1, 3  # FACS intensities A and C
_SURE = 0.9
_SMILE = 12
_BASIC = ("happy", "sad", "fearful", "angry", "surprised", "disgusted")
_PATTERNS = {name: frozenset(aus) for name, aus in EMOTIONS.items()}


class Emotion(NamedTuple):
    name: str | None
    support: float | None  # the probability of the least certain AU that the name rests on
    matches: list[str]


def categorise(aus: Sequence[int], levels: Levels, probs: Reals) -> list[Emotion]:
    """Name the emotion of each row of (faces, AUs) arrays. A pattern that needs an AU outside `aus` never matches."""
    sees_neutral = set(PAPER_AUS) <= set(aus)
    emotions = []
    for level_row, prob_row in zip(levels.tolist(), probs.tolist(), strict=True):
        found = {au: level for au, level in zip(aus, level_row, strict=True) if level > ABSENT}
        if not found and sees_neutral:
            emotions.append(Emotion(NEUTRAL, 1 - max(prob_row), []))
        else:
            emotions.append(_best_match(found, dict(zip(aus, prob_row, strict=True))))
    return emotions


def _best_match(levels: dict[int, int], probs: dict[int, float]) -> Emotion:
    """Return the longest pattern that the evidence supports. Of two as long, the more intense wins."""
    matches = {name: pattern for name, pattern in _PATTERNS.items() if pattern <= levels.keys()}
    levels = {au: _MARKED if level == UNGRADED else level for au, level in levels.items()}

    def strength(pattern: frozenset[int]) -> float:
        return sum(levels[au] for au in pattern) / len(pattern)

    def firm(aus: frozenset[int], least: float) -> bool:
        return all(levels[au] >= least and probs[au] >= _SURE for au in aus)

    def outweighs_shorter(pattern: frozenset[int]) -> bool:
        shorter = {name: other for name, other in candidates.items() if len(other) < len(pattern)}
        return all(firm(pattern - other, bar(name)) for name, other in shorter.items())

    def bar(name: str) -> int:
        # A smile itself lifts the upper lip and the brows a little, so what is added to one must be marked.
        return max(_MARKED, levels[_SMILE]) if name == "happy" and levels[_SMILE] > _TRACE else _TRACE + 1

    # Traces match some compound on many faces: a frown while talking would be "angrily surprised".
    candidates = {name: pattern for name, pattern in matches.items() if name in _BASIC or firm(pattern, _TRACE + 1)}
    ranked = [
        (len(pattern), strength(pattern), min(probs[au] for au in pattern), name)
        for name, pattern in candidates.items()
        if outweighs_shorter(pattern)
    ]
    *_, support, best = max(ranked, default=(None, None))
    return Emotion(best, support, list(matches))

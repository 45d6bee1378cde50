"""Names emotions: by the paper's Table 1 from the AUs alone, and as a viewer would."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from emotionet_schemas.facs import BASIC_EMOTIONS, EMOTIONS, NEUTRAL, PAPER_AUS, PARTS
from emotionet_udf.recognition.discriminant import ABSENT, UNCODED, UNGRADED, Levels, Reals, sigmoid

_TRACE, _MARKED = 1, 3  # FACS intensities A and C
_SURE = 0.9
_SMILE = 12
_PATTERNS = {name: frozenset(aus) for name, aus in EMOTIONS.items()}

_LEAST_BASIC, _LEAST_HALF = 0.25, 0.6  # the probabilities from which a look is named, and is half of a compound
_ADVERBS = {"happily": "happy", "sadly": "sad", "fearfully": "fearful", "angrily": "angry", "disgustedly": "disgusted"}
HALVES = {name: (_ADVERBS[name.split()[0]], name.split()[1]) for name in EMOTIONS if " " in name} | {
    "awed": ("surprised", "fearful"),
    "appalled": ("disgusted", "angry"),
    "hatred": ("disgusted", "angry"),
}
# The parts that a look needs are those of its row. A face is at rest only if nothing that could move it is hidden.
_NEEDS = {name: {part for part, aus in PARTS.items() if row.intersection(aus)} for name, row in _PATTERNS.items()}
_NEEDS[NEUTRAL] = {"brows", "eyes", "mouth"}


class Emotion(NamedTuple):
    name: str | None
    support: float | None  # the probability of the least certain AU or look that the name rests on
    matches: list[str]


class Impression(NamedTuple):
    """What a viewer would see in a face. The dictionaries lack the looks that hidden parts leave unknown."""

    basic: str | None
    probs: dict[str, float]  # that each is the main look; what they leave of 1 is for none of them, such as talking
    traces: dict[str, float]  # that each is seen at all


def impressions(looks: Sequence[str], log_odds: Reals, hidden: Sequence[Collection[str]]) -> list[Impression]:
    """Read (faces, looks) log odds, given the hidden parts of each face."""
    traces = sigmoid(log_odds)
    shares = traces / traces.sum(axis=1, keepdims=True).clip(1)
    found = []
    for best, trace_row, share_row, parts in zip(log_odds.argmax(axis=1), traces, shares, hidden, strict=True):
        visible = [at for at, name in enumerate(looks) if _NEEDS[name].isdisjoint(parts)]
        basic = looks[best] if best in visible and share_row[best] >= _LEAST_BASIC else None
        # A look that is seen speaks against the others, even those that could not be.
        probs = {looks[at]: share_row[at] for at in (range(len(looks)) if basic else visible)}
        found.append(Impression(basic, probs, {looks[at]: trace_row[at] for at in visible}))
    return found


def as_viewed(impression: Impression, prototype: Emotion) -> Emotion:
    """Return the basic emotion, or a compound of it whose row of Table 1 is present and whose other half is seen."""
    if impression.basic is None:
        return Emotion(None, None, prototype.matches)
    compounds = [
        (
            min(impression.traces.get(half, 0) for half in HALVES[name]),
            len(EMOTIONS[name]),
            name == prototype.name,
            name,
        )
        for name in prototype.matches
        if impression.basic in HALVES.get(name, ())
    ]
    support, *_, name = max(compounds, default=(0, 0, False, ""))
    if support >= _LEAST_HALF:
        return Emotion(name, support, prototype.matches)
    return Emotion(impression.basic, impression.probs[impression.basic], prototype.matches)


def categorise(aus: Sequence[int], levels: Levels, probs: Reals) -> list[Emotion]:
    """Name the prototype of each row of (faces, AUs) arrays. One that needs an unknown or UNCODED AU never matches."""
    sees_neutral = set(PAPER_AUS) <= set(aus)
    emotions = []
    for level_row, prob_row in zip(levels.tolist(), probs.tolist(), strict=True):
        found = {au: level for au, level in zip(aus, level_row, strict=True) if level > ABSENT}
        if not found and sees_neutral and UNCODED not in level_row:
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
    candidates = {
        name: pattern for name, pattern in matches.items() if name in BASIC_EMOTIONS or firm(pattern, _TRACE + 1)
    }
    ranked = [
        (len(pattern), strength(pattern), min(probs[au] for au in pattern), name)
        for name, pattern in candidates.items()
        if outweighs_shorter(pattern)
    ]
    *_, support, best = max(ranked, default=(None, None))
    return Emotion(best, support, list(matches))

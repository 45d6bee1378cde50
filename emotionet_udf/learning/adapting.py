"""Adapts a trained model to further labelled faces, without the faces that it was trained on.

All that the model has learnt stays. A label that it lacks gets a KSDA of its own, and the others get a `Correction`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import BASIC_EMOTIONS, PARTS, au_column
from emotionet_udf.learning import kernel_terms
from emotionet_udf.learning.criterion import Indices
from emotionet_udf.learning.fitting import Examples, fit_recogniser, learnable
from emotionet_udf.learning.ksda import blended_centres
from emotionet_udf.recognition.correction import Correction
from emotionet_udf.recognition.discriminant import ABSENT, UNCODED, UNGRADED, Levels, Reals
from emotionet_udf.recognition.model import DRAWING, Model
from emotionet_udf.recognition.scores import score

MOST_MENDED = 2000  # faces, as each costs every later face a little time
# Kernel variances, in mean squared distances between two of the model's centres. A face's nearest stranger is about
# 0.1 away, and its small mirrored copy 0.02.
_WIDE, _NARROW = 0.4, 0.04
_USUAL_DIMENSIONS = 175  # a model of fewer labels has fewer, in which strangers lie closer
_NEW_CENTRES = 256
_MARGIN, _GRADE_SLACK = 1.0, 0.3
_BATCH = 256


class _Answers(NamedTuple):
    """What a model says of faces. `margins` and `grades` have a column for each of `Model.outputs`."""

    places: Reals
    margins: Reals  # by how much the log odds pass their thresholds
    grades: Reals  # NaN for what has no intensity


def adapt(base: Model, examples: Examples, rows: Indices, report: Callable[[float], None] = lambda _: None) -> Model:
    """Return a model that gives these rows their labels, and other faces what the rows have taught it."""
    if lacking := _lacking(base, examples, rows):
        network = base.network if base.recogniser.blends else None
        added = fit_recogniser(examples, rows, lacking, network, base.recogniser.nearest_mean, lambda s: report(s / 2))
        base = base.extended(added, examples.digests[rows])
    rows = rows[examples.real[rows]]
    levels = _levels(base, examples, rows)
    coded = (levels != UNCODED).any(axis=1)
    if not coded.any():
        raise UserError("these labels have nothing that the model codes, and too few faces for it to learn more")
    rows, levels = rows[coded], levels[coded]
    people = np.unique(examples.subjects[rows], return_inverse=True)[1]
    answers = _answers(base, examples, rows, lambda share: report(0.5 + share / 2))
    return base.extended(_correction(base, answers, levels, people, lacking), examples.digests[rows])


def _lacking(base: Model, examples: Examples, rows: Indices) -> list[str]:
    labels = [label for label in learnable(examples, rows) if label not in base.labels]
    if base.looks or set(BASIC_EMOTIONS) <= set(labels):
        return labels
    # Looks take the place of Table 1, so with only some of them the model would stop naming the other emotions.
    return [label for label in labels if label not in BASIC_EMOTIONS]


def _levels(model: Model, examples: Examples, rows: Indices) -> Levels:
    """Return the rows' levels of the model's outputs."""
    given = dict(zip(examples.labels, examples.levels[rows].T, strict=True))
    levels = {label: given.get(label, np.full(len(rows), UNCODED, np.int32)) for label in model.outputs}
    # An AU could not be mended on a face that stayed a drawing, or in a part that stayed hidden.
    for au in model.aus:
        for part in (part for part in model.parts if au in PARTS[part]):
            levels[part] = np.where((levels[part] == UNCODED) & (levels[au_column(au)] > ABSENT), ABSENT, levels[part])
        levels[DRAWING] = np.where(levels[au_column(au)] != UNCODED, ABSENT, levels[DRAWING])
    return np.column_stack(list(levels.values()))


def _answers(model: Model, examples: Examples, rows: Indices, report: Callable[[float], None]) -> _Answers:
    parts = []
    for start in range(0, len(rows), _BATCH):
        batch = rows[start : start + _BATCH]
        scores = score(model, examples.crops(batch))
        others = np.hstack([scores.looks, scores.hidden, scores.drawing])
        places = model.recogniser.place(examples.read(batch, np.arange(examples.space.size)))
        margins = np.hstack([scores.log_odds - scores.thresholds, others])
        parts.append((places, margins, np.hstack([scores.grades, others * np.nan])))
        report((start + len(batch)) / len(rows))
    return _Answers(*map(np.vstack, zip(*parts, strict=True)))


def _correction(model: Model, answers: _Answers, levels: Levels, people: Indices, fresh: list[str]) -> Correction:
    """Learn what the faces have in common, and then mend each face that is still wrong."""
    places, margins, grades = answers
    old = model.recogniser.centres
    unit = 2 * float(old.var(axis=0).sum()) or 1.0
    wide_variance, narrow_variance = _WIDE * unit, _NARROW * unit * min(1, old.shape[1] / _USUAL_DIMENSIONS)
    graded = (levels > ABSENT) & (levels < UNGRADED) & ~np.isnan(grades)
    # The space describes expressions, not what covers a face. A fresh label has been fitted to these faces already.
    general = np.array([label in model.labels and label not in fresh for label in model.outputs])
    wide = kernel_terms.Wide(old, blended_centres(places, people, _NEW_CENTRES), wide_variance)
    trends, (moved, regraded) = wide.fit(
        places,
        margins,
        np.where((levels != UNCODED) & general, levels > ABSENT, np.nan),
        np.where(graded & general, levels - grades, np.nan),
    )
    low, high = _bounds(model, margins + moved, levels)
    misses = np.where(graded, levels - grades - regraded, 0)
    slack = np.where(graded, _GRADE_SLACK, np.inf)
    low, high = np.hstack([low - margins - moved, misses - slack]), np.hstack([high - margins - moved, misses + slack])
    mended, weights = kernel_terms.narrow(places, low, high, narrow_variance, MOST_MENDED)
    return Correction(
        np.array(model.outputs),
        np.vstack([wide.centres, places[mended]]).astype(np.float32),
        np.repeat([wide_variance, narrow_variance], [len(wide.centres), len(mended)]).astype(np.float32),
        np.hstack([trends, np.stack(np.hsplit(weights, 2))]).astype(np.float32),
    )


def _bounds(model: Model, margins: Reals, levels: Levels) -> tuple[Reals, Reals]:
    """Return the least and the most margins with which the faces get their labels."""
    low, high = np.where(levels > ABSENT, _MARGIN, -np.inf), np.where(levels == ABSENT, -_MARGIN, np.inf)
    if model.looks:  # of two looks, the stronger is the one that is named
        looks = slice(len(model.aus), len(model.labels))
        main = (levels[:, looks] > ABSENT) & (levels[:, looks] == levels[:, looks].max(axis=1, keepdims=True))
        second = (levels[:, looks] > ABSENT) & ~main
        least = np.where(main, margins[:, looks], -np.inf).max(axis=1, keepdims=True).clip(2 * _MARGIN)
        low[:, looks] = np.where(main & second.any(axis=1, keepdims=True), least, low[:, looks])
        high[:, looks] = np.where(second, least - _MARGIN / 2, high[:, looks])
    return low, high

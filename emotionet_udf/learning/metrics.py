"""How well one AU was coded. A figure that the labels cannot give is NaN."""

import math

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from emotionet_udf.recognition.discriminant import ABSENT, UNGRADED, Levels, Reals

Mask = NDArray[np.bool_]

THIRDS = ("top", "middle", "bottom")
_COSTS = np.array([0, 1, 1.2, 1.3, 1.4])  # eq. S4: by how many steps an intensity is missed
_CALIBRATION_BINS = 10


def mean(values: Mask | Levels | Reals) -> float:
    return float(np.mean(values)) if len(values) else math.nan


def detection(truth: Mask, found: Mask, probs: Reals) -> dict[str, float]:
    mixed = truth.any() and not truth.all()
    return {
        "f1": float(2 * (truth & found).sum() / (truth.sum() + found.sum())) if truth.any() else math.nan,
        "precision": mean(truth[found]),
        "recall": mean(found[truth]),
        "auc": float(roc_auc_score(truth, probs)) if mixed else math.nan,
    }


def comparable(truth: Levels, found: Levels) -> Mask:
    """Return where both sides give an intensity. That is nowhere if one of them codes presence only."""
    graded = (truth != UNGRADED) & (found != UNGRADED)
    return np.asarray(graded & (truth[graded] != ABSENT).any() & (found != UNGRADED).all())


def intensity(truth: Levels, found: Levels) -> dict[str, float]:
    """Absent counts as 0, except in the cost-matrix error, which the supplement defines between intensities only."""
    graded = comparable(truth, found)
    truth, found = truth[graded], found[graded]
    errors = abs(truth - found)
    return {"mae": mean(errors), "icc": icc(truth, found), "cost": mean(_COSTS[errors[(truth > 0) & (found > 0)]])}


def icc(first: Levels, second: Levels) -> float:
    """Return ICC(3,1), the consistency of two fixed raters. For two, Shrout and Fleiss's ratio reduces to this."""
    if len(first) < 2 or not (spread := first.var() + second.var()):
        return math.nan
    return float(2 * np.cov(first, second, bias=True)[0, 1] / spread)


def calibration_error(truth: Mask, probs: Reals) -> float:
    """Return the gap between probability and frequency, averaged over the faces in ten equal bins of probability."""
    bins = np.minimum(probs * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    return float(abs(np.bincount(bins, probs - truth)).sum() / len(truth)) if len(truth) else math.nan


def thirds(truth: Mask, found: Mask, ranks: Reals) -> dict[str, float]:
    """Return the precision in each third of the detections, from the highest rank down (section 4.3)."""
    ordered = truth[found][np.argsort(-ranks[found], kind="stable")]
    return {name: mean(part) for name, part in zip(THIRDS, np.array_split(ordered, len(THIRDS)), strict=True)}

"""Decides how much say the network has on each label, beside KSDA.

A network is too sure of its own training faces, so only other faces can tell. Without any, fixed shares stand. They
were chosen on the shipped model's train split, with two networks that had each seen half of it.
"""

import numpy as np

from emotionet_schemas.facs import BASIC_EMOTIONS, PARTS
from emotionet_udf.recognition.discriminant import ABSENT, UNGRADED, Levels, Reals, sigmoid
from emotionet_udf.recognition.model import DRAWING
from emotionet_udf.recognition.recogniser import Blend, Evidence

_AU = Blend(0.5, 0.5, 0.0)
_FIXED = {
    **dict.fromkeys(BASIC_EMOTIONS, Blend(0.5, 0.5, 0.0)),
    **dict.fromkeys(PARTS, Blend(0.5, 0.5, 0.0)),
    DRAWING: Blend(0.5, 0.5, 0.0),
}
_STIFFNESS = np.diag([30.0, 30.0, 2.0])  # of the two shares and the bias: a few dozen faces move them little
_GRADE_STIFFNESS = np.diag([10.0, 5.0])
_STEPS = 200


def fixed_blend(label: str) -> Blend:
    return _FIXED.get(label, _AU)


def fit_blend(label: str, levels: Levels, own: Evidence, log_odds: Reals, grades: Reals) -> Blend:
    """Move the fixed blend to suit faces that neither KSDA, which gave `own`, nor the network has seen.

    The fixed bias stays on top of the fitted one: it is a choice between misses and false alarms, not a calibration.
    """
    fixed = fixed_blend(label)
    terms, start = np.column_stack([own.log_odds, log_odds, np.ones(len(levels))]), np.array([*fixed[:2], 0])
    # Logistic regression by steps under a bound on its curvature, which cannot overshoot as Newton's can.
    weights, step = start, np.linalg.inv(terms.T @ terms / 4 + _STIFFNESS)
    for _ in range(_STEPS):
        weights = weights + step @ (
            terms.T @ ((levels > ABSENT) - sigmoid(terms @ weights)) - _STIFFNESS @ (weights - start)
        )
    graded = (levels > ABSENT) & (levels < UNGRADED) & ~np.isnan(own.grades)
    terms, start = np.column_stack([grades - own.grades, np.ones(len(levels))])[graded], np.array(fixed[3:])
    misses = (levels - own.grades)[graded] - terms @ start
    grading = start + np.linalg.solve(terms.T @ terms + _GRADE_STIFFNESS, terms.T @ misses)
    return Blend(*(weights + np.array([0, 0, fixed.bias])).tolist(), *grading.tolist())

"""Decides how much say the network has on each label, beside KSDA.

A network is too sure of its own training faces, so only other faces can tell. Without any, fixed shares stand. They
were chosen on the shipped model's train split, with two networks that had each seen half of it.
"""

import numpy as np

from emotionet_udf.recognition.discriminant import ABSENT, UNGRADED, Levels, Reals, sigmoid
from emotionet_udf.recognition.model import DRAWING
from emotionet_udf.recognition.recogniser import Blend, Evidence

_OWN, _NETWORK = 0.45, 0.6
# F1 is highest at a threshold of half its own value, so the harder a label, the more is added to its log odds. Sadness
# and AUs 1, 4, 15 and 17 get less than that, as the folds of age mimic them, and so do the AUs that a face at rest
# seems to show. Hidden eyes and mouths get more, as a null beats a guess.
_USUAL_BIAS = 0.45
_BIASES = {
    **{"au01": 0.05, "au04": -0.4, "au15": 0.25, "au17": 0.5},
    **{"au05": 0.6, "au06": 0.3, "au07": 0.35, "au12": -0.1, "au25": -0.1, "au26": 0.1},
    **{"au14": 1.3, "au18": 1.1, "au20": 1.4, "au23": 1.0, "au24": 0.65, "au28": 0.8, "au43": 1.1},
    **{"neutral": 1.1, "happy": 0.5, "sad": 1.3, "fearful": 2.1, "angry": 1.3, "surprised": 0.8, "disgusted": 2.6},
    **{"brows": 0.0, "eyes": 1.7, "nose": 0.5, "mouth": 1.2, "chin": -0.4, DRAWING: 1.0},
}
_STIFFNESS = np.diag([30.0, 30.0, 2.0])  # of the two shares and the bias: a few dozen faces move them little
_GRADE_STIFFNESS = np.diag([10.0, 5.0])
_STEPS = 200


def fixed_blend(label: str) -> Blend:
    return Blend(_OWN, _NETWORK, _BIASES.get(label, _USUAL_BIAS), 0.6, 0.0)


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

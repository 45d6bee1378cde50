"""Fits the two kinds of term in a `Correction`. The constants were chosen on the faces of `adapt.py --validate`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, optimize

from emotionet_udf.learning.criterion import Indices
from emotionet_udf.recognition.discriminant import Reals, rbf, sigmoid, squared_distances

# A handful of faces were picked because they were wrong, and say nothing of the others. Trust grows between these.
LEAST_TO_GENERALISE, _FULL_TRUST = 20, 150
_PRIOR, _GRADE_PRIOR, _GRADE_NOISE = 2.0, 0.3, 0.5  # variances
_ANCHORING = 40  # how firmly the model's own centres, all together, hold their scores
_LEAN = 0.6  # by about this much a model's log odds favour "present", for F1's sake. Learning must not undo that
_SHARPNESSES = 2 ** np.arange(0, 4.1, 0.25)
_RIDGE, _MOST_ROUNDS = 0.05, 10
_CHUNK = 4096


@dataclass(frozen=True)
class Wide:
    """A Gaussian process for what is to be added to the scores.

    The model's `old` centres stand in for its training faces: each is a weak observation that nothing is to be added.
    """

    old: Reals
    new: Reals
    variance: float

    @cached_property
    def centres(self) -> Reals:
        return np.vstack([self.old, self.new])

    def fit(self, places: Reals, margins: Reals, present: Reals, misses: Reals) -> tuple[Reals, Reals]:
        """Return (2, centres, labels) weights, and the (2, faces, labels) shifts that they give these faces.

        `present` is 1 or 0, and `misses` is how far each grade falls short. Both are NaN where nothing is known.
        """
        own = self._kernel(self.centres)
        anchors = own[: len(self.old)]
        precision = own / _PRIOR + anchors.T @ anchors * _ANCHORING / len(self.old) + 1e-6 * np.eye(len(own))
        # Under this basis, the weights of the prior are independent, with variance 1.
        basis = linalg.solve_triangular(linalg.cholesky(precision), np.eye(len(own)))
        terms = np.vstack([self._kernel(places[at : at + _CHUNK]) @ basis for at in range(0, len(places), _CHUNK)])
        counts = (~np.isnan(present)).sum(axis=0)
        trust = ((counts - LEAST_TO_GENERALISE) / (_FULL_TRUST - LEAST_TO_GENERALISE)).clip(0, 1)
        weights = np.stack([_logistic(terms, margins, present, trust), _ridge(terms, misses, trust)])
        return basis @ weights, terms @ weights

    def _kernel(self, places: Reals) -> Reals:
        return rbf(squared_distances(places, self.centres), self.variance)


def _logistic(terms: Reals, margins: Reals, present: Reals, trust: Reals) -> Reals:
    """Return the most probable (terms, labels) weights."""
    known, truth, scale = ~np.isnan(present), np.nan_to_num(present), np.sqrt(trust)

    def surprise(log_odds: Reals) -> float:
        return float(((np.logaddexp(0, log_odds) - truth * log_odds) * known).sum())

    # Coders who accept what they are shown follow the margins very sharply. That is no wish for a lower threshold.
    sharpness = min(_SHARPNESSES, key=lambda factor: surprise(factor * margins - _LEAN))

    def cost(flat: Reals) -> tuple[float, Reals]:
        weights = flat.reshape(terms.shape[1], -1)
        log_odds = sharpness * margins - _LEAN + terms @ (weights * scale)
        slopes = scale * (terms.T @ ((sigmoid(log_odds) - truth) * known)) + weights
        return surprise(log_odds) + float(flat @ flat) / 2, slopes.ravel()

    best = optimize.minimize(cost, np.zeros(terms.shape[1] * len(trust)), jac=True, method="L-BFGS-B")
    return np.asarray(best.x.reshape(terms.shape[1], -1) * scale / sharpness)


def _ridge(terms: Reals, misses: Reals, trust: Reals) -> Reals:
    weights = np.zeros((terms.shape[1], len(trust)))
    for label in np.flatnonzero((trust > 0) & ~np.isnan(misses).all(axis=0)):
        known = ~np.isnan(misses[:, label])
        own, ridge = terms[known], _GRADE_NOISE * _PRIOR / (_GRADE_PRIOR * trust[label])
        squares = own.T @ own + ridge * np.eye(len(weights))
        weights[:, label] = linalg.solve(squares, own.T @ misses[known, label], assume_a="pos")
    return weights


def narrow(places: Reals, low: Reals, high: Reals, variance: float, most: int) -> tuple[Indices, Reals]:
    """Return some faces, and the smallest weights on them whose sums lie between (faces, outputs) bounds.

    The ridge lets two copies of one face, whose labels differ, meet halfway. Beyond `most`, the worst faces go first.
    """
    chosen = np.sort(np.argsort(-np.maximum(low, -high).max(axis=1), kind="stable")[:most])
    kernel = rbf(squared_distances(places[chosen], places[chosen]), variance)
    weights = np.zeros((len(chosen), low.shape[1]))
    for column, least, greatest in zip(weights.T, low[chosen].T, high[chosen].T, strict=True):
        held, targets = np.zeros(len(chosen), bool), np.zeros(len(chosen))
        for _ in range(_MOST_ROUNDS):  # mending one face may push its neighbour out of bounds
            sums = kernel @ column
            if not (out := ~held & ((sums < least) | (sums > greatest))).any():
                break
            held, targets = held | out, np.where(out, sums.clip(least, greatest), targets)
            squares = (1 - _RIDGE) * kernel[np.ix_(held, held)] + _RIDGE * np.eye(held.sum())
            column[held] = linalg.solve(squares, targets[held], assume_a="pos")
    used = weights.any(axis=1)
    return chosen[used], weights[used]

"""Confidence intervals for figures on faces that are not independent, because a person has many."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from emotionet_udf.recognition.discriminant import Reals

DRAWS = 1000
LEAST_SUBJECTS = 5
_MOST_BLOCKS = 2000  # more subjects are dealt into this many blocks at random, which bounds time and memory


class Bootstrap:
    """Draws the subjects of some faces again, with replacement. The same subjects always give the same draws.

    A figure is an array of 1 + DRAWS values: first on the faces as they are, then on each draw. So the difference
    of two models' figures is a paired one. With too few subjects there are no draws.
    """

    def __init__(self, subjects: Sequence[str]) -> None:
        random = np.random.default_rng(0)
        names, numbers = np.unique(subjects, return_inverse=True)
        count = min(len(names), _MOST_BLOCKS)
        self._blocks = random.permutation(len(names))[numbers] % max(count, 1)
        picks = random.integers(max(count, 1), size=(DRAWS if count >= LEAST_SUBJECTS else 0, count))
        self._weights = np.array([np.ones(count), *(np.bincount(row, minlength=count) for row in picks)])

    def total(self, values: ArrayLike) -> Reals:
        """Sum a value for each face."""
        return np.asarray(self._weights @ np.bincount(self._blocks, values, self._weights.shape[1]))

    def ratio(self, above: ArrayLike, below: ArrayLike) -> Reals:
        """Divide two sums. Where the second is 0, the figure is NaN."""
        divisor = self.total(below)
        return self.total(above) / np.where(divisor > 0, divisor, np.nan)

    def mean(self, figures: Sequence[Reals]) -> Reals:
        """Average those of some figures that are not NaN."""
        values = np.reshape(figures, (len(figures), len(self._weights)))
        known = np.isfinite(values).sum(axis=0)
        return np.asarray(np.nansum(values, axis=0) / np.where(known, known, np.nan))


def interval(figure: Reals) -> tuple[float, float]:
    """Return the range of the middle 95% of a figure's draws. Draws that all agree, as for 3 out of 3, give none."""
    draws = figure[1:][np.isfinite(figure[1:])]
    low, high = np.percentile(draws, [2.5, 97.5]) if len(np.unique(draws)) > 1 else (math.nan, math.nan)
    return float(low), float(high)

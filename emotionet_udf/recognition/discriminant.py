"""What KSDA has learnt about one label. Applying it needs NumPy alone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]
Levels = NDArray[np.int32]

ABSENT = 0
UNGRADED = 6  # present, at an intensity that nobody coded
UNCODED = -1


def squared_distances(points: NDArray[np.floating], centres: NDArray[np.floating]) -> Reals:
    """Return (points, centres) values, in double precision because the subtraction cancels."""
    a, b = np.asarray(points, np.float64), np.asarray(centres, np.float64)
    return np.asarray(np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * a @ b.T)


def rbf(squares: Reals, variance: float | NDArray[np.float32]) -> Reals:
    """Return the kernel of eq. 13."""
    return np.exp(squares / -variance)


def sigmoid(logits: Reals) -> Reals:
    return 0.5 + 0.5 * np.tanh(logits / 2)


@dataclass(frozen=True)
class Discriminant:
    """H subclasses in a space of K dimensions, reached from the kernel's values at M centres."""

    variance: float
    axes: Reals  # (M, K)
    levels: Levels  # (H,): the intensity that each subclass stands for
    means: Reals  # (H, K)
    whiteners: Reals  # (H, K, K): lower-triangular roots of the subclasses' precisions
    log_priors: Reals  # (H,)
    normal: Reals  # (K,): with `bias`, the hyperplane of eq. S1
    bias: float

    def project(self, squares: Reals) -> Reals:
        """Map (n, M) squared distances from the centres to (n, K) points."""
        return rbf(squares, self.variance) @ self.axes

    def costs(self, points: Reals) -> Reals:
        """Return the (n, H) squared distances from the subclasses' means, allowing for the priors."""
        return squared_distances(points, self.means) - 2 * self.log_priors

    def nearest(self, points: Reals) -> NDArray[np.intp]:
        """Return the subclass with the nearest mean (eq. 17)."""
        return np.asarray(self.costs(points).argmin(axis=1))

    def log_odds(self, points: Reals) -> Reals:
        """Return eq. S1."""
        return points @ self.normal + self.bias

    def log_densities(self, points: Reals) -> Reals:
        """Return the (n, H) log density under each subclass's normal distribution (section 4.3)."""
        white = (points - self.means[:, None]) @ self.whiteners
        volumes = np.log(np.diagonal(self.whiteners, axis1=1, axis2=2) / np.sqrt(2 * np.pi)).sum(axis=1)
        return np.asarray(volumes - np.square(white).sum(axis=2).T / 2)

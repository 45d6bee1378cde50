"""KSDA's criterion (eq. 11 and 12), and the search for the kernel and subclasses that maximise it (eq. 14 and 16)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from emotionet_udf.recognition.discriminant import ABSENT, Levels, Reals, rbf

Indices = NDArray[np.intp]

_LEAST_PART = 10  # samples; fewer give no usable covariance


def criterion(
    kernel: Reals, subclasses: Sequence[Indices], present: Sequence[bool], priors: Reals
) -> tuple[float, float]:
    """Return Q1, which is 1/2 when the subclasses' covariances are equal, and Q2, the spread of their means."""
    order, sizes = np.concatenate(subclasses), np.array([len(members) for members in subclasses])
    averaging = np.repeat(np.diag(1 / sizes), sizes, axis=0)
    kernel = kernel[np.ix_(order, order)]
    row_means = kernel @ averaging
    dots = averaging.T @ row_means  # of the subclasses' means
    # tr(Sc Sd) is the mean square of the kernel's block (c, d), once its rows and columns are centred.
    edges = averaging.T @ np.square(row_means)
    traces = averaging.T @ np.square(kernel) @ averaging - edges - edges.T + np.square(dots)
    pairs = np.outer(present, np.logical_not(present))
    own_traces, own_dots = traces.diagonal(), dots.diagonal()
    homoscedasticity = traces / np.maximum(own_traces[:, None] + own_traces, 1e-12)
    spread = np.outer(priors, priors) * (own_dots[:, None] + own_dots - 2 * dots)
    return float(homoscedasticity[pairs].mean()), float(spread[pairs].sum())


def neighbour_order(squares: Reals) -> Indices:
    """Order samples, from the most outlying, so that each is the nearest unused neighbour of the one before."""
    remaining = squares.copy()
    order = [int(squares.sum(axis=1).argmax())]
    while len(order) < len(squares):
        remaining[:, order[-1]] = np.inf
        order.append(int(remaining[order[-1]].argmin()))
    return np.array(order)


def search(
    squares: Reals, levels: Levels, shares: dict[int, float], variances: Sequence[float], most_parts: int
) -> tuple[float, list[Indices]]:
    """Return the best variance and subclasses. One more cut of some level is made for as long as that raises Q.

    `shares` holds each level's part of the whole training set, of which these samples may be a few.
    """
    chains = {}
    for level in shares:
        members = np.flatnonzero(levels == level)
        chains[level] = members[neighbour_order(squares[np.ix_(members, members)])]
    kernels = {variance: rbf(squares, variance) for variance in variances}

    def divide(parts: dict[int, int]) -> list[Indices]:
        return [part for level, chain in chains.items() for part in np.array_split(chain, parts[level])]

    def best_kernel(parts: dict[int, int]) -> tuple[float, float, dict[int, int]]:
        owners = [level for level in chains for _ in range(parts[level])]
        priors = np.array([shares[level] / parts[level] for level in owners])
        present = [level != ABSENT for level in owners]
        scores = {v: float(np.prod(criterion(kernel, divide(parts), present, priors))) for v, kernel in kernels.items()}
        variance = max(scores, key=scores.__getitem__)
        return scores[variance], variance, parts

    best = best_kernel(dict.fromkeys(chains, 1))
    while True:
        score, variance, parts = best
        divisible = [level for level in chains if parts[level] < min(most_parts, len(chains[level]) // _LEAST_PART)]
        trials = [best_kernel(parts | {level: parts[level] + 1}) for level in divisible]
        best = max([best, *trials], key=lambda trial: trial[0])
        if best[0] == score:
            return variance, divide(parts)

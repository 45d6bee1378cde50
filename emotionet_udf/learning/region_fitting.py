"""Learns a region's projection: principal components, then ridge regression on them and on their products."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from sklearn.utils.extmath import randomized_svd

from emotionet_udf.features.space import Block, Region
from emotionet_udf.imaging.picture import Floats
from emotionet_udf.learning.criterion import Indices
from emotionet_udf.recognition.projection import Projection, pair_products

Reader = Callable[[Indices, Indices], Floats]  # gives these rows and columns of features that may not fit in memory

_COMPONENTS, _CURVED = 512, 48
_SAMPLE_VALUES = 25_000_000  # that principal components are found from
_FIRST_RIDGE, _RIDGE_STEP, _MOST_STEPS = 0.4, 2.5, 10
_MOSTLY_CODED = 0.9
_CHUNK = 2048


def fit_region(
    region: Region, read: Reader, rows: Indices, targets: Floats, folds: Indices
) -> tuple[Projection, Floats]:
    """Return the projection and its outputs for `rows`. `targets` is (rows, T), with NaN where a label is not coded.

    Each row is scored by weights that have not seen its fold. KSDA would otherwise learn to trust them too much.
    """
    columns = np.concatenate([block.columns for block in region.blocks])
    few = np.sort(np.random.default_rng(0).permutation(rows)[: _SAMPLE_VALUES // len(columns)])
    mean, basis, deviations = _principal_components(region, read(few, columns))
    components = np.empty((len(rows), basis.shape[1]), np.float32)
    for chunk in _chunks(np.arange(len(rows))):
        components[chunk] = (read(rows[chunk], columns) - mean) @ basis
    if not region.scored:
        nothing = np.zeros((0, basis.shape[1]), np.float32)
        return Projection.of(columns, mean, basis, nothing, nothing.sum(axis=0)), components

    gains = deviations[:_CURVED] ** -0.3
    gains /= np.sqrt(2 * np.sqrt(pair_products(components[:_CHUNK, :_CURVED] * gains).var(axis=0).sum()) + 1e-9)

    def terms(chunk: Indices) -> Floats:
        linear = components[chunk]
        return np.hstack([np.ones((len(chunk), 1), np.float32), linear, pair_products(linear[:, :_CURVED] * gains)])

    weights, scores = _cross_fit(terms, targets, folds)
    offset, linear, curvature = np.split(weights, [1, 1 + basis.shape[1]])
    folded = np.hstack([basis[:, :_CURVED] * gains, basis @ linear])
    return Projection.of(columns, mean, folded, curvature, offset[0]), scores


def _chunks(rows: Indices) -> Iterator[Indices]:
    return (rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK))


def _principal_components(region: Region, sample: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the mean, the basis with the blocks' scalings folded into it, and each component's deviation."""
    mean = sample.mean(axis=0)
    sample -= mean
    cuts = np.cumsum([len(block.columns) for block in region.blocks])[:-1]
    scalings = []
    for block, values in zip(region.blocks, np.split(sample, cuts, axis=1), strict=True):
        scaling = _scaling(block, values)
        values[:] = _scale(values, scaling)
        gain = np.float32(np.sqrt(block.share / (values.var(axis=0).sum() + 1e-9)))
        values *= gain
        scalings.append(scaling * gain)
    _, sizes, axes = randomized_svd(sample, min(_COMPONENTS, *sample.shape), n_iter=2, random_state=0)
    basis = np.hstack([_scale(*pair) for pair in zip(np.split(axes, cuts, axis=1), scalings, strict=True)]).T
    return mean, np.ascontiguousarray(basis), np.asarray(sizes / len(sample) ** 0.5 + 1e-4)


def _scaling(block: Block, centred: Floats) -> Floats:
    """Return a factor for each column, or a symmetric matrix."""
    if block.scaling == "none":
        return np.ones(centred.shape[1], np.float32)
    if block.scaling == "standardise":
        deviations = centred.std(axis=0)
        return np.asarray(1 / (deviations + 1e-4 * deviations.mean() + 1e-6))
    # Pose and build dominate a mesh's variance. Partial whitening lets the small movements count, but not the noise.
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    return np.asarray(axes / (abs(variances) + 1e-4 * variances[-1] + 1e-6) ** 0.3 @ axes.T)


def _scale(values: Floats, scaling: Floats) -> Floats:
    return values @ scaling if scaling.ndim == 2 else values * scaling


def _cross_fit(terms: Callable[[Indices], Floats], targets: Floats, folds: Indices) -> tuple[Floats, Floats]:
    """Return the mean of the folds' weights, and every row's held-out scores."""
    centred = np.nan_to_num(targets - np.nanmean(targets, axis=0))
    weights = np.zeros((folds.max() + 1, terms(np.arange(1)).shape[1], targets.shape[1]), np.float32)
    for coded, labels in _alike(~np.isnan(targets)):
        members = [np.flatnonzero(coded & (folds == fold)) for fold in range(len(weights))]
        weights[:, :, labels] = _ridge(terms, centred[:, labels], members, weights.shape[1])
    scores = np.empty_like(centred)
    for fold, held_out in enumerate(weights):
        for chunk in _chunks(np.flatnonzero(folds == fold)):
            scores[chunk] = terms(chunk) @ held_out
    return weights.mean(axis=0), scores


def _alike(coded: NDArray[np.bool_]) -> list[tuple[NDArray[np.bool_], list[int]]]:
    """Group the labels that are coded on the same rows, to share one solution. A few gaps take the label's mean."""
    groups: dict[bytes, list[int]] = {}
    for label, rows in enumerate((coded | (coded.mean(axis=0) >= _MOSTLY_CODED)).T):
        groups.setdefault(rows.tobytes(), []).append(label)
    return [(np.frombuffer(rows, bool), labels) for rows, labels in groups.items()]


def _ridge(terms: Callable[[Indices], Floats], targets: Floats, members: list[Indices], size: int) -> Floats:
    """Return (folds, terms, labels) weights, each without its fold. The ridge grows while the held-out error falls."""
    squares = np.zeros((len(members), size, size), np.float32)
    moments = np.zeros((len(members), size, targets.shape[1]), np.float32)
    for square, moment, rows in zip(squares, moments, members, strict=True):
        for chunk in _chunks(rows):
            values = terms(chunk)
            square += values.T @ values
            moment += values.T @ targets[chunk]
    all_squares, all_moments = squares.sum(axis=0), moments.sum(axis=0)
    ridge = max(_FIRST_RIDGE, 1e-5 * float(all_squares.trace()))  # any less would be lost in rounding
    best, least = np.zeros_like(moments), np.inf
    for _ in range(_MOST_STEPS):
        ridged = all_squares + np.float32(ridge) * np.eye(size, dtype=np.float32)
        factors = (linalg.cho_factor((ridged - own).T, overwrite_a=True, check_finite=False) for own in squares)
        weights = np.stack([linalg.cho_solve(f, all_moments - own) for f, own in zip(factors, moments, strict=True)])
        error = float((weights * (squares @ weights - 2 * moments)).sum())
        if error >= least:
            break
        best, least, ridge = weights, error, ridge * _RIDGE_STEP
    return best

"""Kernel Subclass Discriminant Analysis (section 2.2), as a scikit-learn estimator. Only training imports it."""

from collections.abc import Iterator
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import linalg, special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.cluster import kmeans_plusplus
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import check_is_fitted, validate_data

from emotionet_udf.learning import criterion
from emotionet_udf.learning.criterion import Indices
from emotionet_udf.recognition.discriminant import ABSENT, Discriminant, Levels, Reals, rbf, sigmoid, squared_distances

PEOPLE_IN_A_CENTRE = 5
VARIANCES = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)  # in mean squared distances between two samples
_CRITERION_SAMPLES = 150  # of each level: the criterion's cost is quadratic
_CENTRE_SAMPLES = 10_000
_CHUNK = 4096


def blended_centres(samples: NDArray[np.floating], people: NDArray[np.integer], count: int, seed: int = 0) -> Reals:
    """Return up to `count` points that cover the samples. Each is the mean of five people, if there are five."""
    rows = np.random.default_rng(seed).permutation(len(samples))[:_CENTRE_SAMPLES]
    samples, people = samples[rows], people[rows]
    seeds, _ = kmeans_plusplus(samples, min(count, len(samples)), random_state=seed, n_local_trials=1)
    blends = set()
    for order in squared_distances(seeds, samples).argsort(axis=1):
        first_of_each = np.sort(np.unique(people[order], return_index=True)[1])
        blends.add(tuple(sorted(order[first_of_each[:PEOPLE_IN_A_CENTRE]])))
    return np.array([samples[list(blend)].mean(axis=0) for blend in sorted(blends)], np.float64)


class KSDA(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Tells absent (label 0) from present, and among the intensities (the other labels).

    variance: of the RBF kernel. None lets the criterion choose it (eq. 14).
    most_parts: how many subclasses the criterion may make of one label (eq. 16).
    ridge: added to the within-subclass scatter, in units of one sample's variance in kernel space.
    prior: the probability of "present". "observed" is its share of the training set, and "equal" is plain eq. 17.
    centres: the (M, features) points whose images span the discriminants, or how many to make.

    After `fit`, `centres_` and `discriminant_` hold all that was learnt.
    """

    def __init__(
        self,
        variance: float | None = None,
        most_parts: int = 4,
        ridge: float = 1.0,
        prior: float | Literal["observed", "equal"] = "observed",
        centres: int | np.integer | ArrayLike = 512,
        random_state: int = 0,
    ) -> None:
        self.variance = variance
        self.most_parts = most_parts
        self.ridge = ridge
        self.prior = prior
        self.centres = centres
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from (n, features) samples and their n whole-number labels."""
        samples, labels = validate_data(self, X, y, dtype=(np.float64, np.float32), y_numeric=True)
        self.classes_ = np.unique(labels)
        if self.classes_[0] != ABSENT or len(self.classes_) < 2 or np.any(self.classes_ % 1):
            raise ValueError("the labels must be 0 (absent) and at least one positive whole number (present)")
        if self.prior not in ("observed", "equal") and (isinstance(self.prior, str) or not 0 < self.prior < 1):
            raise ValueError('the prior must be "observed", "equal", or between 0 and 1')
        if isinstance(self.centres, int | np.integer):
            self.centres_ = blended_centres(samples, np.arange(len(samples)), int(self.centres), self.random_state)
        else:
            self.centres_ = np.asarray(self.centres, np.float64)
        variance, subclass, levels = self._divide(samples, labels.astype(np.int32))
        axes = self._axes(samples, subclass, variance)
        points = np.vstack([kernel @ axes for _, kernel in self._kernels(samples, variance)])
        members = [points[subclass == number] for number in range(len(levels))]
        log_priors, shift = self._priors(np.bincount(subclass) / len(subclass), levels != ABSENT)
        centre = points.mean(axis=0)
        logistic = LogisticRegression(C=10, solver="newton-cholesky").fit(points - centre, labels != ABSENT)  # eq. S3
        self.discriminant_ = Discriminant(
            variance,
            axes,
            levels,
            np.array([group.mean(axis=0) for group in members]),
            np.array([_whitener(group) for group in members]),
            log_priors,
            logistic.coef_[0],
            float(logistic.intercept_[0] - centre @ logistic.coef_[0] + shift),
        )
        return self

    def transform(self, X: ArrayLike) -> Reals:
        """Return the samples in the discriminant space."""
        check_is_fitted(self)
        return self.discriminant_.project(squared_distances(validate_data(self, X, reset=False), self.centres_))

    def predict(self, X: ArrayLike) -> Levels:
        """Return the label of the nearest subclass mean (eq. 17)."""
        points = self.transform(X)
        return self.discriminant_.levels[self.discriminant_.nearest(points)]

    def posterior(self, X: ArrayLike) -> Reals:
        """Return the probability of "present" (eq. S2) under the prior."""
        points = self.transform(X)
        return sigmoid(self.discriminant_.log_odds(points))

    def predict_proba(self, X: ArrayLike) -> Reals:
        """Return (n, classes_) probabilities: `posterior`, shared among the intensities by their nearness."""
        present, levels = self.posterior(X)[:, None], self.discriminant_.levels
        costs = self.discriminant_.costs(self.transform(X))[:, levels != ABSENT]
        shares = special.softmax(-costs / 2, axis=1) @ (levels[levels != ABSENT, None] == self.classes_[1:])
        return np.hstack([1 - present, present * shares])

    def score_samples(self, X: ArrayLike) -> Reals:
        """Return each sample's log density in its nearest subclass (section 4.3)."""
        points = self.transform(X)
        return self.discriminant_.log_densities(points)[np.arange(len(points)), self.discriminant_.nearest(points)]

    def _divide(self, samples: Reals, labels: Levels) -> tuple[float, Indices, Levels]:
        """Return the variance, each sample's subclass, and each subclass's label."""
        random = np.random.default_rng(self.random_state)
        members = {int(level): np.flatnonzero(labels == level) for level in self.classes_}
        few = np.concatenate([random.permutation(rows)[:_CRITERION_SAMPLES] for rows in members.values()])
        unit = 2 * float(samples[:: 1 + len(samples) // _CENTRE_SAMPLES].var(axis=0).sum()) or 1.0
        variance, parts = criterion.search(
            squared_distances(samples[few], samples[few]),
            labels[few],
            {level: len(rows) / len(labels) for level, rows in members.items()},
            [self.variance] if self.variance else [unit * factor for factor in VARIANCES],
            self.most_parts,
        )
        # A sample that the criterion did not see follows its nearest neighbour of the same label.
        subclass = np.zeros(len(labels), np.intp)
        for number, part in enumerate(parts):
            subclass[few[part]] = number
        for level, rows in members.items():
            seen, unseen = few[labels[few] == level], np.setdiff1d(rows, few)
            for chunk in np.array_split(unseen, 1 + len(unseen) // _CHUNK):
                subclass[chunk] = subclass[seen[squared_distances(samples[chunk], samples[seen]).argmin(axis=1)]]
        return variance, subclass, labels[[few[part[0]] for part in parts]]

    def _kernels(self, samples: Reals, variance: float) -> Iterator[tuple[slice, Reals]]:
        for start in range(0, len(samples), _CHUNK):
            rows = slice(start, start + _CHUNK)
            yield rows, rbf(squared_distances(samples[rows], self.centres_), variance)

    def _axes(self, samples: Reals, subclass: Indices, variance: float) -> Reals:
        """Return the directions that separate the subclasses' means, scaled to unit variance within a subclass."""
        sizes, count = np.bincount(subclass), len(self.centres_)
        products, sums = np.zeros((count, count)), np.zeros((len(sizes), count))
        for rows, kernel in self._kernels(samples, variance):
            products += kernel.T @ kernel
            sums += np.eye(len(sizes))[subclass[rows]].T @ kernel
        means, mean = sums / sizes[:, None], sums.sum(axis=0) / len(samples)
        within, between = products - sums.T @ means, (means - mean) * np.sqrt(sizes)[:, None]
        # Lengths in kernel space, where the ridge applies, are measured by the centres' own kernel matrix.
        metric = rbf(squared_distances(self.centres_, self.centres_), variance) + 1e-6 * np.eye(count)
        spread = np.trace(linalg.cho_solve(linalg.cho_factor(metric), within + between.T @ between)) / len(samples)
        scatter = (within + self.ridge * max(spread, 1e-3) * metric) / len(samples)
        solved = linalg.cho_solve(linalg.cho_factor(scatter), between.T)
        strengths, turns = np.linalg.eigh(between @ solved)
        strengths, turns = strengths[:0:-1], turns[:, :0:-1]  # H means span H - 1 directions
        return np.asarray(solved @ turns / np.sqrt(np.maximum(strengths, 1e-9 * max(strengths[0], 1))))

    def _priors(self, shares: Reals, present: NDArray[np.bool_]) -> tuple[Reals, float]:
        """Return the subclasses' log priors, and how far the prior moves the log odds of the training set."""
        observed = float(shares[present].sum())
        prior = {"observed": observed, "equal": 0.5}[self.prior] if isinstance(self.prior, str) else self.prior
        shift = float(np.log(prior / (1 - prior) * (1 - observed) / observed))
        return np.zeros(len(shares)) if self.prior == "equal" else np.log(shares) + shift * present, shift


def _whitener(points: Reals) -> Reals:
    """A small subclass leans on the pooled covariance, which is the identity."""
    deviations, size = points - points.mean(axis=0), points.shape[1]
    covariance = (deviations.T @ deviations + size * np.eye(size)) / (len(points) + size)
    return np.linalg.cholesky(np.linalg.inv(covariance)).astype(np.float64)

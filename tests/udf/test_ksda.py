import itertools

import numpy as np
import pytest
from scipy import linalg, stats
from scipy.spatial.distance import cdist
from sklearn.model_selection import cross_val_score

from emotionet_udf.ksda import KSDA as PublicKSDA
from emotionet_udf.learning import criterion
from emotionet_udf.learning.ksda import KSDA, VARIANCES, blended_centres


def blobs(places, labels, size=40, spread=0.5, seed=0):
    random = np.random.default_rng(seed)
    return np.vstack([place + spread * random.normal(size=(size, 2)) for place in places]), np.repeat(labels, size)


def kernel_of(a, b, variance):
    return np.exp(-cdist(a, b, "sqeuclidean") / variance)


def naive_criterion(mapped, subclasses, present):
    """Eq. 11 and 12, on explicit coordinates."""
    covariances = [np.cov(mapped[rows].T, bias=True) for rows in subclasses]
    means = [mapped[rows].mean(axis=0) for rows in subclasses]
    q1, q2 = [], 0
    for c, d in itertools.product(np.flatnonzero(present), np.flatnonzero(np.logical_not(present))):
        first, second = covariances[c], covariances[d]
        q1.append(np.trace(first @ second) / (np.trace(first @ first) + np.trace(second @ second)))
        q2 += len(subclasses[c]) * len(subclasses[d]) / len(mapped) ** 2 * np.sum((means[c] - means[d]) ** 2)
    return np.mean(q1), q2


def mapped_by(kernel):
    return np.linalg.cholesky(kernel + 1e-9 * np.eye(len(kernel)))


@pytest.mark.parametrize("seed", range(5))
def test_the_criterion_equals_the_equations(seed):
    random = np.random.default_rng(seed)
    points = random.normal(size=(50, 4))
    kernel = kernel_of(points, points, random.uniform(1, 10))
    subclasses, present = np.split(random.permutation(50), [7, 20, 30]), [True, False, True, False]
    priors = np.array([7, 13, 10, 20]) / 50
    expected = naive_criterion(mapped_by(kernel), subclasses, present)
    assert criterion.criterion(kernel, subclasses, present, priors) == pytest.approx(expected, rel=1e-5)


def test_homoscedasticity_peaks_at_equal_covariances_whatever_the_scale():
    cloud = np.random.default_rng(0).normal(size=(30, 3))

    def q1(ratio, scale=1):
        points = scale * np.vstack([cloud, 5 + ratio * cloud])
        return criterion.criterion(points @ points.T, np.split(np.arange(60), 2), [True, False], np.full(2, 0.5))[0]

    assert q1(1) == pytest.approx(0.5) == q1(1, scale=10)
    assert q1(0.5) < q1(0.8) < q1(1) > q1(1.2) > q1(2)


def test_the_variance_maximises_the_criterion():
    points, labels = blobs([(0, 0), (2, 0), (4, 0)], [0, 1, 2], size=20)
    subclasses = [np.flatnonzero(labels == label) for label in range(3)]

    def naive_q(variance):
        return np.prod(naive_criterion(mapped_by(kernel_of(points, points, variance)), subclasses, [False, True, True]))

    best = max(np.array(VARIANCES) * cdist(points, points, "sqeuclidean").mean(), key=naive_q)
    assert KSDA(most_parts=1).fit(points, labels).discriminant_.variance == pytest.approx(best)


def test_the_discriminant_equals_a_naive_one_in_kernel_space():
    points, labels = blobs([(0, 0), (1.5, 0), (1, 1.5)], [0, 1, 2], size=20)
    tried = np.random.default_rng(1).uniform(-1, 2.5, (200, 2))
    root = mapped_by(kernel_of(points, points, 2))
    mapped = np.linalg.solve(root, kernel_of(points, tried, 2)).T
    means = np.array([root[labels == label].mean(axis=0) for label in range(3)])
    within = (root - means[labels]).T @ (root - means[labels]) + root.var(axis=0).sum() * np.eye(60)
    axes = linalg.eigh(np.cov(means.T), within / 60)[1][:, -2:]
    expected = cdist(mapped @ axes, means @ axes)

    ksda = KSDA(variance=2, most_parts=1, ridge=1, prior="equal", centres=points).fit(points, labels)
    assert cdist(ksda.transform(tried), ksda.discriminant_.means) == pytest.approx(expected, abs=0.05)
    assert np.mean(ksda.predict(tried) == expected.argmin(axis=1)) >= 0.99


def test_neighbours_are_chained_from_one_end():
    line = np.array([[3.0], [0], [10], [1], [6]])
    assert line[criterion.neighbour_order(cdist(line, line, "sqeuclidean")), 0].tolist() == [10, 6, 3, 1, 0]


@pytest.mark.parametrize("size", [40, 400])
def test_a_class_in_two_clusters_is_split_and_a_plain_one_is_not(size):
    points, labels = blobs([(-4, 0), (0, 0), (4, 0)], [1, 0, 1], size)
    ksda = KSDA(most_parts=2, centres=40).fit(points, labels)
    assert ksda.discriminant_.levels.tolist() == [0, 1, 1]
    assert ksda.predict([(-4, 0), (0, 0), (4, 0)]).tolist() == [1, 0, 1]


def test_rings_are_told_apart_and_graded_under_cross_validation():
    random = np.random.default_rng(0)
    labels, angles = random.integers(0, 3, 300), random.uniform(0, 2 * np.pi, 300)
    points = (1 + 2 * labels[:, None]) * np.c_[np.cos(angles), np.sin(angles)] + random.normal(0, 0.2, (300, 2))
    assert cross_val_score(KSDA(centres=60, ridge=0.1), points, labels, cv=3).min() > 0.95


def test_the_posterior_is_that_of_two_normal_classes():
    points, labels = blobs([(-1, 0), (1, 0)], [0, 1], size=2000, spread=1)
    ksda, x = KSDA(most_parts=1, variance=50, centres=20).fit(points, labels), np.linspace(-1.5, 1.5, 7)
    assert ksda.posterior(np.c_[x, 0 * x]) == pytest.approx(1 / (1 + np.exp(-2 * x)), abs=0.04)


def test_a_higher_prior_finds_more_and_shifts_the_odds():
    points, labels = blobs([(-1, 0), (1, 0)], [0, 1], spread=1)
    low, even, high = (KSDA(prior=prior, most_parts=1).fit(points, labels) for prior in (0.1, "equal", 0.9))
    assert low.predict(points).sum() < even.predict(points).sum() < high.predict(points).sum()
    odds = [p / (1 - p) for p in (even.posterior([(0, 0)]), high.posterior([(0, 0)]))]
    assert odds[1] / odds[0] == pytest.approx(9)


def test_the_likelihood_is_the_density_of_the_nearest_subclass():
    points, labels = blobs([(0, 0), (3, 0), (0, 3)], [0, 1, 2], size=1000)
    ksda = KSDA(most_parts=1, centres=30).fit(points, labels)
    own = ksda.transform(points[labels == 1])
    expected = stats.multivariate_normal(own.mean(axis=0), np.cov(own.T)).logpdf(own[:20])
    assert ksda.score_samples(points[labels == 1][:20]) == pytest.approx(expected, abs=0.05, rel=0.02)


def test_each_centre_averages_five_people_however_many_frames_they_have():
    people = np.repeat(np.arange(8), [200, 5, 5, 5, 5, 5, 5, 5])
    centres = blended_centres(np.eye(8)[people], people, 20)
    assert len(centres) > 1
    assert np.sort(centres, axis=1) == pytest.approx(np.tile([0, 0, 0, 0.2, 0.2, 0.2, 0.2, 0.2], (len(centres), 1)))


@pytest.mark.parametrize("labels", [[0, 0, 0, 0], [1, 1, 2, 2], [0, 0, 0.5, 0.5], [-1, 0, 1, 1]])
def test_labels_that_are_not_absent_and_present_are_refused(labels):
    with pytest.raises(ValueError, match="labels must be"):
        KSDA().fit(np.eye(4), labels)


def test_it_takes_numpy_counts_and_gives_probabilities_to_scikit_learn():
    samples, labels = blobs([(0, 0), (3, 0), (0, 3)], [0, 1, 3])
    ksda = PublicKSDA(centres=np.int64(20)).fit(samples, labels)
    probs = ksda.predict_proba(samples)
    assert len(ksda.centres_) <= 20
    assert probs.sum(axis=1) == pytest.approx(1)
    assert 1 - probs[:, 0] == pytest.approx(ksda.posterior(samples))
    assert np.mean(ksda.classes_[probs.argmax(axis=1)] == labels) > 0.98
    assert cross_val_score(KSDA(centres=20), samples, labels > 0, scoring="roc_auc", cv=2).min() > 0.9

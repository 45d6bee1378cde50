import numpy as np
import pytest

from emotionet_udf.learning.kernel_terms import Wide, narrow
from emotionet_udf.recognition.discriminant import rbf, squared_distances


def world(seed, faces):
    """Return faces of two far-apart kinds, a model's centres among both, and its margins."""
    random = np.random.default_rng(seed)
    kinds, old = random.normal(size=(2, faces, 4)), random.normal(size=(2, 60, 4))
    kinds[1] += 8
    old[1] += 8
    return kinds, Wide(np.vstack(old), kinds[0, :40], 8), 3 * kinds[0, :, :1], random


def shifts(wide, weights, places):
    return rbf(squared_distances(places, wide.centres), wide.variance) @ weights


def test_a_stricter_standard_reaches_new_faces_of_that_kind_alone():
    (own, far), wide, margins, random = world(0, 600)
    present = (margins + random.logistic(size=margins.shape) > 3).astype(float)
    weights, _ = wide.fit(own[:300], margins[:300], present[:300], np.where(present, -1, np.nan)[:300])
    moved, regraded = shifts(wide, weights, own[300:])
    assert ((margins[300:] + moved > 0) == present[300:]).mean() > ((margins[300:] > 0) == present[300:]).mean() + 0.08
    assert regraded[present[300:] > 0].mean() < -0.4
    assert abs(shifts(wide, weights, far)).max() < 0.01


def test_coders_who_accept_everything_change_next_to_nothing():
    (own, _), wide, margins, _ = world(1, 600)
    weights, _ = wide.fit(own[:300], margins[:300], (margins[:300] > 0).astype(float), np.zeros((300, 1)))
    assert abs(shifts(wide, weights, own)).max() < 0.1


def test_a_few_faces_teach_nothing_about_others():
    (own, _), wide, margins, _ = world(2, 20)
    assert not wide.fit(own, margins, (margins < 0).astype(float), np.ones((20, 1)))[0].any()


@pytest.mark.parametrize("seed", range(5))
def test_each_face_is_brought_within_its_bounds_beside_its_neighbours(seed):
    random = np.random.default_rng(seed)
    places, middles = random.normal(size=(80, 8)), random.normal(0, 4, (80, 3))
    low, high = middles - random.choice([1, np.inf], (80, 3)), middles + random.choice([1, np.inf], (80, 3))
    chosen, weights = narrow(places, low, high, 1.0, 100)
    sums = rbf(squared_distances(places, places[chosen]), 1.0) @ weights
    assert (sums > low - 0.15).all() and (sums < high + 0.15).all() and len(chosen) < 80


def test_copies_with_opposite_labels_meet_halfway_and_the_worst_go_first():
    places, low = np.array([[0.0], [0], [9], [20]]), np.array([[4], [-np.inf], [1], [3]])
    chosen, weights = narrow(places, low, np.array([[np.inf], [-4], [np.inf], [np.inf]]), 1.0, 3)
    assert chosen.tolist() == [0, 1, 3] and weights[:2].sum() == pytest.approx(0, abs=1e-9)

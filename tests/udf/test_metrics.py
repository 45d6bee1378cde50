import math

import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

from emotionet_udf.learning import metrics
from emotionet_udf.recognition.discriminant import UNGRADED


@pytest.mark.parametrize("seed", range(3))
def test_detection_agrees_with_scikit_learn(seed):
    truth, found = np.random.default_rng(seed).random((2, 60)) < 0.3
    figures = metrics.detection(truth, found, truth * 0.5)
    expected = precision_recall_fscore_support(truth, found, average="binary")[:3]
    assert [figures[name] for name in ("precision", "recall", "f1", "auc")] == pytest.approx([*expected, 1])


@pytest.mark.parametrize("seed", range(3))
def test_icc_is_the_ratio_of_a_two_way_analysis_of_variance(seed):
    random = np.random.default_rng(seed)
    ratings = random.integers(0, 4, (30, 1)) + random.integers(0, 2, (30, 2))
    between = 2 * ratings.mean(axis=1).var(ddof=1)
    residual = np.square(ratings - ratings.mean(axis=0) - ratings.mean(axis=1)[:, None] + ratings.mean()).sum() / 29
    assert metrics.icc(*ratings.T) == pytest.approx((between - residual) / (between + residual))


def test_intensity_errors_skip_what_was_not_graded():
    figures = metrics.intensity(np.array([0, 1, 1, 2, 3, UNGRADED]), np.array([2, 5, 3, 2, 0, 1]))
    assert figures["mae"] == pytest.approx((2 + 4 + 2 + 0 + 3) / 5)
    assert figures["cost"] == pytest.approx((1.4 + 1.2 + 0) / 3)
    assert math.isnan(metrics.intensity(np.array([0, UNGRADED]), np.array([0, 3]))["mae"])
    assert math.isnan(metrics.intensity(np.array([0, 2, 2]), np.array([0, 0, UNGRADED]))["mae"])


def test_calibration_is_the_gap_within_each_bin():
    truth = np.array([1, 0, 0, 0, 1, 1, 0, 0], bool)
    assert metrics.calibration_error(truth, np.repeat([0.25, 1.0], 4)) == pytest.approx(0.25)


def test_thirds_rank_only_the_detections():
    truth, found = np.array([1, 0, 0, 0, 1, 1, 1], bool), np.array([0, 1, 1, 1, 1, 1, 1], bool)
    assert metrics.thirds(truth, found, np.arange(7.0)) == {"top": 1, "middle": 0.5, "bottom": 0}

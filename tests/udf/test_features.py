import math
from importlib.resources import files

import cv2
import numpy as np
import pytest
from scipy.spatial import Delaunay
from scipy.spatial.transform import Rotation

from emotionet_udf.faces.detection import read_faces
from emotionet_udf.features import gabor, shape, texture
from emotionet_udf.features.space import Block, FaceSpace, Region
from emotionet_udf.learning.region_fitting import fit_region


@pytest.fixture(scope="module")
def crop():
    return read_faces((files("emotionet_jobs") / "photos/collins.jpg").read_bytes())[1][0].crop


def test_the_papers_shape_has_66_landmarks_107_triangles_and_2466_values(crop):
    delaunay = Delaunay(shape.template()[0][shape.PAPER_LANDMARKS, :2].astype(float))
    values = shape.configural(crop.landmarks)
    assert (len(set(shape.PAPER_LANDMARKS)), len(shape.TRIANGLES), len(values)) == (66, 107, 2466)
    assert len(set(map(frozenset, delaunay.simplices)) & set(map(frozenset, shape.TRIANGLES))) >= 97  # less mirror ties
    assert values[2145:].reshape(107, 3).sum(axis=1) == pytest.approx(math.pi, abs=1e-4)


def test_distances_are_taken_at_an_eye_distance_of_300(crop):
    points = crop.landmarks[shape.PAPER_LANDMARKS, :2]
    eyes = np.linalg.norm((points[36] + points[39]) / 2 - (points[42] + points[45]) / 2)
    assert shape.configural(crop.landmarks)[0] == pytest.approx(math.dist(points[0], points[1]) * 300 / eyes, rel=1e-4)


def test_shape_ignores_place_size_and_turn(crop):
    def moved(degrees):
        return (1.7 * Rotation.from_euler("xyz", degrees, True).apply(crop.landmarks) + 9).astype(np.float32)

    assert shape.configural(moved([0, 0, 25])) == pytest.approx(shape.configural(crop.landmarks), abs=0.01)
    assert shape.frontal(moved([10, -30, 25])[None]) == pytest.approx(shape.frontal(crop.landmarks[None]), abs=0.01)


def test_the_gabor_filter_is_opencvs():
    expected = cv2.getGaborKernel((15, 15), sigma=3, theta=0.6, lambd=8, gamma=1, psi=1)[::-1, ::-1]
    assert gabor.gabor(15, wavelength=8, angle=0.6, phase=1, sigma=3) == pytest.approx(expected, abs=1e-6)


def test_stripes_excite_the_filter_of_their_wavelength_and_direction(crop):
    rows = np.arange(192)[:, None] * shape.eye_scale(crop.landmarks)
    stripes = np.tile(128 + 100 * np.sin(math.tau * rows / 16), 192).astype(np.uint8)
    values = gabor.responses(stripes, crop.landmarks, gabor.Bank(orientations=4, spread=0.75, phases=3))
    energy = np.square(values).reshape(66, 5, 4, 3).sum(axis=(0, 3))
    assert np.unravel_index(energy.argmax(), energy.shape) == (4, 2)


def test_a_mirrored_face_has_the_same_default_features(crop):
    mirrored = (crop.landmarks[shape.template()[1]] * (-1, 1, 1) + (192, 0, 0)).astype(np.float32)
    values = texture.texture(crop.grey(), crop.landmarks)
    assert values.std() > 0.1
    assert abs(texture.texture(cv2.flip(crop.grey(), 1), mirrored) - values).mean() < 0.002
    assert shape.frontal(mirrored[None]) == pytest.approx(shape.frontal(crop.landmarks[None]), abs=0.02)


@pytest.mark.parametrize("space", [FaceSpace(), FaceSpace(gabor.Bank(6, 1.0, 3))])
def test_a_space_knows_its_size(space, crop):
    features = space.describe([crop, crop])
    assert features.shape == (2, space.size)
    assert features.dtype == np.float32
    assert np.isfinite(features).all()


def fitted(features, targets):
    region, rows = Region([Block(np.arange(features.shape[1]), 1, "standardise")]), np.arange(len(targets))
    return fit_region(region, lambda r, c: features[r][:, c], rows, targets.astype(np.float32), rows % 4)


def test_a_region_learns_products_and_uses_only_the_coded_rows():
    x = np.random.default_rng(0).normal(size=(800, 6)).astype(np.float32)
    truth = np.c_[x[:, 0] * x[:, 1], x[:, 2]]
    targets = truth[:600].copy()
    targets[150:, 1] = np.nan
    outputs = fitted(x, targets)[0](x[600:])
    assert (outputs - truth[600:]).std(axis=0) == pytest.approx(0, abs=0.15)


def test_a_regions_training_scores_know_nothing_of_their_own_labels():
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(200, 300)).astype(np.float32), random.normal(size=(200, 1))
    projection, scores = fitted(x, noise)
    assert np.corrcoef(scores[:, 0], noise[:, 0])[0, 1] < 0.2 < np.corrcoef(projection(x)[:, 0], noise[:, 0])[0, 1]

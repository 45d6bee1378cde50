"""The shape of a face: the paper's distances and angles (eq. 1), and the mesh turned to face the camera."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from emotionet_udf.faces.face import CROP_SIZE
from emotionet_udf.imaging.picture import Floats

EYE_DISTANCE = 300
MIDLINE = CROP_SIZE / 2

# The paper's 66 landmarks among the mesh's 468.
_JAW = [127, 93, 132, 58, 172, 136, 150, 176, 152, 400, 379, 365, 397, 288, 361, 323, 356]
_BROWS = [70, 63, 105, 66, 107, 336, 296, 334, 293, 300]
_NOSE = [168, 197, 5, 4, 98, 97, 2, 326, 327]
_EYES = [33, 160, 158, 133, 153, 144, 362, 385, 387, 263, 373, 380]
_LIPS = [61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181, 82, 13, 312, 317, 14, 87]
PAPER_LANDMARKS = np.array(_JAW + _BROWS + _NOSE + _EYES + _LIPS)
# Where each part that can be hidden lies.
PART_LANDMARKS = {
    "brows": _BROWS,
    "eyes": _EYES,
    "nose": [6, 197, 195, 5, 4, 48, 278, 198, 420],
    "mouth": _LIPS[:12],
    "chin": [200, 199, 175, 201, 421, 208, 428],
}

# The 66's Delaunay triangulation on the template. It is fixed, so that each angle means the same in every face.
_CORNERS = """
0-1-36 0-17-36 1-2-31 1-31-41 1-36-41 2-3-31 3-4-48 3-31-48 4-5-48 5-6-48 6-7-59 6-48-59 7-8-58 7-58-59 8-9-56
8-56-57 8-57-58 9-10-55 9-55-56 10-11-54 10-54-55 11-12-54 12-13-54 13-14-35 13-35-54 14-15-35 15-16-45 15-35-46
15-45-46 16-26-45 17-18-36 18-19-37 18-36-37 19-20-23 19-20-37 19-23-24 20-21-23 20-21-38 20-37-38 21-22-23 21-22-27
21-27-39 21-38-39 22-23-43 22-27-42 22-42-43 23-24-44 23-43-44 24-25-44 25-26-45 25-44-45 27-28-39 27-28-42 28-29-39
28-29-42 29-30-31 29-30-35 29-31-40 29-35-47 29-39-40 29-42-47 30-31-32 30-32-33 30-33-34 30-34-35 31-32-49 31-40-41
31-48-49 32-33-50 32-49-50 33-34-52 33-50-51 33-51-52 34-35-53 34-52-53 35-46-47 35-53-54 36-37-41 37-38-41 38-39-40
38-40-41 42-43-47 43-44-46 43-46-47 44-45-46 48-49-59 49-50-60 49-59-65 49-60-65 50-51-60 51-52-62 51-60-61 51-61-62
52-53-62 53-54-55 53-55-63 53-62-63 55-56-63 56-57-63 57-58-65 57-63-64 57-64-65 58-59-65 60-61-65 61-62-63 61-63-64
61-64-65
"""
TRIANGLES = np.array([triangle.split("-") for triangle in _CORNERS.split()], int)
_PAIRS = np.triu_indices(len(PAPER_LANDMARKS), 1)
CONFIGURAL_SIZE = len(_PAIRS[0]) + TRIANGLES.size

_RIGID = [33, 133, 263, 362, 168, 6, 197, 195, 10, 151, 127, 356, 234, 454, 4]  # no expression moves these much


@cache
def template() -> tuple[Floats, NDArray[np.intp]]:
    """Return the (468, 3) mean mesh of a crop, and the number of each landmark's mirror twin."""
    rows = np.loadtxt(Path(__file__).with_name("template.csv"), np.float32, delimiter=",")
    return rows[:, :3], rows[:, 3].astype(np.intp)


def half() -> NDArray[np.intp]:
    """Return the landmarks on the midline and to its left."""
    return np.flatnonzero(template()[0][:, 0] <= MIDLINE)


def eye_scale(mesh: Floats) -> float:
    """Return the factor that puts the centres of the eyes `EYE_DISTANCE` apart."""
    return EYE_DISTANCE / float(np.linalg.norm(mesh[33, :2] + mesh[133, :2] - mesh[362, :2] - mesh[263, :2]) / 2)


def configural(mesh: Floats) -> Floats:
    """Return the 2,145 distances and the 321 angles, in radians, of eq. 1."""
    points = (mesh[PAPER_LANDMARKS, 0] + 1j * mesh[PAPER_LANDMARKS, 1]) * eye_scale(mesh)
    corners = points[TRIANGLES]
    angles = np.angle((np.roll(corners, 1, axis=1) - corners) * np.conj(np.roll(corners, -1, axis=1) - corners))
    return np.asarray(abs(np.concatenate([points[_PAIRS[0]] - points[_PAIRS[1]], angles.ravel()])), np.float32)


def frontal(meshes: Floats) -> Floats:
    """Fit (faces, 468, 3) meshes rigidly to the template, average their two sides, and return how `half()` differs."""
    mean, twins = template()
    target = mean - mean[_RIGID].mean(axis=0)
    centred = meshes - meshes[:, _RIGID].mean(axis=1, keepdims=True, dtype=np.float64)
    left, sizes, right = np.linalg.svd(centred[:, _RIGID].transpose(0, 2, 1) @ target[_RIGID])
    scales = np.square(target[_RIGID]).sum() / sizes.sum(axis=1)
    moved = centred @ (left @ right * scales[:, None, None]) - target
    return np.asarray((moved[:, half()] + moved[:, twins[half()]] * (-1, 1, 1)) / 2, np.float32)

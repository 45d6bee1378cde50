"""What a study takes from a face's mesh: the 68 landmarks of OpenFace and dlib, and how far the eyes are open."""

import numpy as np

from emotionet_udf.features.shape import PAPER_LANDMARKS
from emotionet_udf.imaging.picture import Floats

# The paper's 66 are these, less the inner corners of the lips.
_POINTS = np.insert(PAPER_LANDMARKS, [60, 63], [78, 308])
POINTS = len(_POINTS)

_UPPER_LIDS, _LOWER_LIDS = [160, 159, 158, 385, 386, 387], [144, 145, 153, 380, 374, 373]
_OUTER_CORNERS, _INNER_CORNERS = [33, 263], [133, 362]


def in_picture(meshes: Floats, to_image: Floats) -> Floats:
    """Return (faces, 68, 2) pixels of the picture, for (faces, 468, 3) meshes and their crops' (faces, 2, 3) places."""
    return np.asarray(meshes[:, _POINTS, :2] @ to_image[:, :, :2].transpose(0, 2, 1) + to_image[:, None, :, 2])


def eye_opening(meshes: Floats) -> Floats:
    """Return the height of each face's eyes, as a share of their width."""

    def apart(these: list[int], those: list[int]) -> Floats:
        return np.asarray(np.linalg.norm(meshes[:, these] - meshes[:, those], axis=2).mean(axis=1))

    return apart(_UPPER_LIDS, _LOWER_LIDS) / apart(_OUTER_CORNERS, _INNER_CORNERS)

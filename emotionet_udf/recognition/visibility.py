"""The parts of a face that no model could see: beyond the picture's edge, or on a head that is turned too far."""

from collections.abc import Sequence

import numpy as np

from emotionet_schemas.facs import PARTS
from emotionet_udf.faces import mesh
from emotionet_udf.faces.face import Crop
from emotionet_udf.features.shape import PART_LANDMARKS
from emotionet_udf.recognition.discriminant import Reals

MOST_YAW = 55  # degrees by the mesh, which reads low. Beyond this, half of the AUs found on held-out faces were wrong
_CERTAIN = 12
_POINTS = np.concatenate([PART_LANDMARKS[part] for part in PARTS])
_SIZES = np.array([len(PART_LANDMARKS[part]) for part in PARTS])


def out_of_sight(crops: Sequence[Crop]) -> Reals:
    """Return (faces, PARTS) log odds. They change smoothly with the pose, so that a video's can be smoothed."""
    beyond = np.array([crop.beyond_edge(crop.landmarks[_POINTS, :2]) for crop in crops], np.float64)
    turned = np.array([[abs(mesh.pose(crop.landmarks)[0]) - MOST_YAW] for crop in crops])
    means = np.add.reduceat(beyond, _SIZES.cumsum() - _SIZES, axis=1) / _SIZES
    return np.asarray(np.maximum(means, turned).clip(-_CERTAIN, _CERTAIN))

"""The parts of a face that no model could see: beyond the picture's edge, or on a head that is turned too far."""

from collections.abc import Sequence

import numpy as np

from emotionet_schemas.facs import PARTS
from emotionet_udf.faces import mesh
from emotionet_udf.faces.face import Crop
from emotionet_udf.features.shape import PART_LANDMARKS
from emotionet_udf.imaging.picture import Region
from emotionet_udf.recognition.discriminant import Reals

MOST_YAW = 55  # degrees by the mesh, which gives a full profile 50 to 70
_CERTAIN = 12


def out_of_sight(crops: Sequence[Crop]) -> Reals:
    """Return (faces, PARTS) log odds. They change smoothly with the pose, so that a video's can be smoothed."""
    log_odds = np.empty((len(crops), len(PARTS)))
    for row, crop in zip(log_odds, crops, strict=True):
        beyond = crop.beyond_edge(crop.landmarks[:, :2])
        row[:] = [beyond[PART_LANDMARKS[part]].mean() for part in PARTS]
        np.maximum(
            row,
            abs(mesh.Fit(Region(0, 0, 1), np.empty(0, np.uint8), crop.landmarks, [], 0).pose()[0]) - MOST_YAW,
            out=row,
        )
    return log_odds.clip(-_CERTAIN, _CERTAIN)

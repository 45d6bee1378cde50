"""MediaPipe's face mesh: 468 landmarks in 3D, and the head's pose."""

import cmath
import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from emotionet_udf.faces.face import CROP_SIZE, LANDMARKS
from emotionet_udf.faces.litert import Network, model_file, with_outputs
from emotionet_udf.imaging.picture import Floats, Picture, Pixels, Region

MARGIN = 1.5  # the side of the network's view, in faces
_MAP_TENSORS = (113, 141)  # inner activations, 12 x 12 x 128 and 6 x 6 x 128, whose means tell drawings from photos

_EYE_CORNERS = (33, 263)
_RIGHT_SIDE, _LEFT_SIDE = [33, 133, 234, 127], [263, 362, 454, 356]
_FOREHEAD, _UPPER_LIP = [10, 151], [164, 167, 393]  # neither moves with the jaw
_PITCH_AT_REST = 4.4  # what the mesh gives on average for studio portraits that face the camera


@dataclass(frozen=True)
class Fit:
    """The mesh of one view of a face."""

    region: Region
    rgb: Pixels
    landmarks: Floats  # (468, 3), in pixels of the view
    maps: list[Floats]  # (height, width, channels) for each of `_MAP_TENSORS`
    logit: float

    @property
    def score(self) -> float:
        """The network's belief that the view holds a face."""
        return 0.5 + 0.5 * math.tanh(self.logit / 2)

    @cached_property
    def points(self) -> NDArray[np.complex64]:
        """The landmarks as x + iy, in pixels of the original."""
        corner, step = self.region.placing(CROP_SIZE)
        return self.landmarks[:, :2].view(np.complex64)[:, 0] * step + corner

    def next_region(self) -> Region:
        """Return the view that is centred on these landmarks, with the eyes level."""
        return self._next_region

    @cached_property
    def _next_region(self) -> Region:
        angle = cmath.phase(self.points.item(_EYE_CORNERS[1]) - self.points.item(_EYE_CORNERS[0]))
        turn = cmath.rect(1, angle)
        left, top, right, bottom = bounds(self.points * turn.conjugate())
        centre = complex(left + right, top + bottom) / 2 * turn
        return Region(centre.real, centre.imag, MARGIN * max(right - left, bottom - top), angle)

    def pose(self) -> tuple[float, float, float]:
        """Return degrees of yaw (to the image's right), pitch (up) and roll (clockwise)."""
        return pose(self.landmarks, self.region.angle)


def bounds(points: NDArray[np.complex64]) -> tuple[float, float, float, float]:
    """Return the left, top, right and bottom of some points."""
    x, y = points.real, points.imag
    # Far quicker than min and max.
    return x.item(x.argmin()), y.item(y.argmin()), x.item(x.argmax()), y.item(y.argmax())


def pose(landmarks: Floats, angle: float = 0.0) -> tuple[float, float, float]:
    """Return degrees of yaw, pitch and roll from the (468, 3) landmarks of a view that is turned by `angle` radians."""
    across, down = _axes() @ landmarks
    across /= math.hypot(*across.tolist())
    across, down = across.tolist(), (down - across * (down @ across)).tolist()
    yaw = math.atan2(across[2], math.hypot(across[0], across[1]))
    pitch = math.atan2(down[0] * math.sin(yaw) - down[2] * math.cos(yaw), down[1])
    roll = math.remainder(angle + math.atan2(across[1], across[0]), math.tau)
    return math.degrees(yaw), math.degrees(pitch) - _PITCH_AT_REST, math.degrees(roll)


@cache
def _axes() -> Floats:
    """Return the (2, 468) weights of the landmarks in the directions across a face and down it."""
    weights = np.zeros((2, LANDMARKS), np.float32)
    for axis, (start, end) in enumerate([(_RIGHT_SIDE, _LEFT_SIDE), (_FOREHEAD, _UPPER_LIP)]):
        weights[axis, start], weights[axis, end] = -1 / len(start), 1 / len(end)
    return weights


@cache
def _network() -> Network:
    return Network(with_outputs(model_file("face_landmark/face_landmark"), _MAP_TENSORS), low=0)


def fit(picture: Picture, region: Region) -> Fit:
    """Fit the mesh to one view."""
    rgb = picture.view(region, CROP_SIZE)
    landmarks, logit, *maps = _network()(rgb)
    return Fit(region, rgb, landmarks.reshape(LANDMARKS, 3), maps, logit.item())

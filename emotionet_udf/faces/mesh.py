"""MediaPipe's face mesh: 468 landmarks in 3D, and the head's pose."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from emotionet_udf.faces.face import CROP_SIZE, LANDMARKS
from emotionet_udf.faces.litert import Network, model_file, with_outputs
from emotionet_udf.imaging.picture import Floats, Picture, Pixels, Region

MARGIN = 1.5  # the side of the network's view, in faces
MAP_TENSORS = (113, 141)  # inner activations, 12 x 12 x 128 and 6 x 6 x 128, whose means tell drawings from photos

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
    maps: list[Floats]  # (height, width, channels) for each of `MAP_TENSORS`
    logit: float

    @property
    def score(self) -> float:
        """The network's belief that the view holds a face."""
        return 0.5 + 0.5 * math.tanh(self.logit / 2)

    def in_image(self) -> Floats:
        """Return the (468, 2) landmarks in pixels of the original."""
        return self._in_image.T

    def next_region(self) -> Region:
        """Return the view that is centred on these landmarks, with the eyes level."""
        return self._next_region

    @cached_property
    def _in_image(self) -> Floats:
        """(2, 468), along which NumPy finds the extremes many times faster."""
        matrix = self.region.to_image(CROP_SIZE)
        return matrix[:, :2] @ self.landmarks[:, :2].T + matrix[:, 2:]

    @cached_property
    def _next_region(self) -> Region:
        points = self._in_image
        dx, dy = (points[:, _EYE_CORNERS[1]] - points[:, _EYE_CORNERS[0]]).tolist()
        angle = math.atan2(dy, dx)
        cos, sin = math.cos(angle), math.sin(angle)
        level = np.array([[cos, sin], [-sin, cos]], np.float32) @ points
        (left, top), (right, bottom) = level.min(axis=1).tolist(), level.max(axis=1).tolist()
        x, y = (left + right) / 2, (top + bottom) / 2
        return Region(x * cos - y * sin, x * sin + y * cos, MARGIN * max(right - left, bottom - top), angle)

    def pose(self) -> tuple[float, float, float]:
        """Return degrees of yaw (to the image's right), pitch (up) and roll (clockwise)."""
        return pose(self.landmarks, self.region.angle)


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
    return Network(with_outputs(model_file("face_landmark/face_landmark"), MAP_TENSORS), low=0)


def fit(picture: Picture, region: Region) -> Fit:
    """Fit the mesh to one view."""
    rgb = picture.view(region, CROP_SIZE)
    landmarks, logit, *maps = _network()(rgb)
    return Fit(region, rgb, landmarks.reshape(LANDMARKS, 3), maps, logit.item())

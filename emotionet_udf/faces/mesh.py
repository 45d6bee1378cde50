"""MediaPipe's face mesh: 468 landmarks in 3D, and the head's pose."""

import math
from dataclasses import dataclass
from functools import cache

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
        matrix = self.region.to_image(CROP_SIZE)
        return self.landmarks[:, :2] @ matrix[:, :2].T + matrix[:, 2]

    def next_region(self) -> Region:
        """Return the view that is centred on these landmarks, with the eyes level."""
        points = self.in_image()
        dx, dy = points[_EYE_CORNERS[1]] - points[_EYE_CORNERS[0]]
        angle = math.atan2(dy, dx)
        turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]], np.float32)
        level = turn @ points.T
        low, high = level.min(axis=1), level.max(axis=1)
        x, y = ((low + high) / 2 @ turn).tolist()
        return Region(x, y, MARGIN * float((high - low).max()), angle)

    def pose(self) -> tuple[float, float, float]:
        """Return degrees of yaw (to the image's right), pitch (up) and roll (clockwise)."""
        return pose(self.landmarks, self.region.angle)


def pose(landmarks: Floats, angle: float = 0.0) -> tuple[float, float, float]:
    """Return degrees of yaw, pitch and roll from the (468, 3) landmarks of a view that is turned by `angle` radians."""
    across = (landmarks[_LEFT_SIDE] - landmarks[_RIGHT_SIDE]).sum(axis=0)
    across /= np.linalg.norm(across)
    down = landmarks[_UPPER_LIP].mean(axis=0) - landmarks[_FOREHEAD].mean(axis=0)
    down -= across * (down @ across)
    yaw = math.atan2(across[2], math.hypot(across[0], across[1]))
    pitch = math.atan2(down[0] * math.sin(yaw) - down[2] * math.cos(yaw), down[1])
    roll = math.remainder(angle + math.atan2(across[1], across[0]), math.tau)
    return math.degrees(yaw), math.degrees(pitch) - _PITCH_AT_REST, math.degrees(roll)


@cache
def _network() -> Network:
    return Network(with_outputs(model_file("face_landmark/face_landmark"), MAP_TENSORS), low=0)


def fit(picture: Picture, region: Region) -> Fit:
    """Fit the mesh to one view."""
    rgb = picture.view(region, CROP_SIZE)
    landmarks, logit, *maps = _network()(rgb)
    return Fit(region, rgb, landmarks.reshape(LANDMARKS, 3), maps, logit.item())

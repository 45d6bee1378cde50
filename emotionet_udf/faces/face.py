"""A face as the filter stage keeps it: all that a model needs, without the original image."""

import struct
from dataclasses import dataclass

import cv2
import numpy as np

from emotionet_udf.imaging.picture import Floats, Pixels

CROP_SIZE = 192
LANDMARKS = 468
MAP_SIZE = 256
_JPEG_QUALITY = 90
_HEADER = struct.Struct("<II")


@dataclass(frozen=True)
class Crop:
    """An upright, square view of a face, half as wide again as the face."""

    jpeg: bytes
    landmarks: Floats  # (468, 3): MediaPipe's mesh, in pixels of the crop
    maps: Floats  # (MAP_SIZE,): the mean of each channel of two inner layers of the mesh network
    # (4, 2): the picture's corners, clockwise from its top left, in pixels of the crop. Beyond them, the crop repeats
    # the picture's edge. Crops in lakes of format 1 have none.
    outline: Floats | None = None

    @classmethod
    def of(cls, rgb: Pixels, landmarks: Floats, maps: Floats, outline: Floats | None = None) -> "Crop":
        """Round everything as storage will, so that a fresh crop and a stored one get the same labels."""
        _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
        corners = None if outline is None else outline.astype(np.float32)
        return cls(jpeg.tobytes(), landmarks.astype(np.float32), maps.astype(np.float16).astype(np.float32), corners)

    def grey(self) -> Pixels:
        """Return the (192, 192) luminance."""
        return np.asarray(cv2.imdecode(np.frombuffer(self.jpeg, np.uint8), cv2.IMREAD_GRAYSCALE))

    def rgb(self) -> Pixels:
        """Return the (192, 192, 3) colours."""
        return np.asarray(cv2.imdecode(np.frombuffer(self.jpeg, np.uint8), cv2.IMREAD_COLOR_RGB))

    def beyond_edge(self, points: Floats) -> Floats:
        """Return how many pixels each of (..., 2) points of the crop lies outside the picture.

        It is negative inside, and minus infinity where the outline is unknown.
        """
        if self.outline is None:
            return np.full(points.shape[:-1], -np.inf, np.float32)
        sides = np.roll(self.outline, -1, axis=0) - self.outline
        outwards = sides[:, ::-1] * np.array([1, -1], np.float32) / np.linalg.norm(sides, axis=1, keepdims=True)
        return np.asarray((points @ outwards.T - (self.outline * outwards).sum(axis=1)).max(axis=-1))

    def to_bytes(self) -> bytes:
        arrays = self.landmarks.astype("<f4").tobytes() + self.maps.astype("<f2").tobytes()
        if self.outline is not None:
            arrays += self.outline.astype("<f4").tobytes()
        return _HEADER.pack(len(self.jpeg), self.maps.size) + arrays + self.jpeg

    @classmethod
    def from_bytes(cls, data: bytes) -> "Crop":
        jpeg_size, map_size = _HEADER.unpack_from(data)
        landmarks = np.frombuffer(data, "<f4", LANDMARKS * 3, _HEADER.size)
        maps = np.frombuffer(data, "<f2", map_size, _HEADER.size + landmarks.nbytes)
        rest = data[_HEADER.size + landmarks.nbytes + maps.nbytes : -jpeg_size]
        outline = np.frombuffer(rest, "<f4").reshape(4, 2) if rest else None
        return cls(data[-jpeg_size:], landmarks.reshape(LANDMARKS, 3), maps.astype(np.float32), outline)


@dataclass(frozen=True)
class Face:
    """A crop and where it came from. The box is in pixels of the upright original, the angles in degrees."""

    x: int
    y: int
    width: int
    height: int
    yaw: float
    pitch: float
    roll: float
    detector_score: float | None  # None when Viola-Jones proposed the face
    mesh_score: float
    viola_jones: bool
    crop: Crop
    to_image: Floats  # (2, 3): the similarity that takes a point of the crop to the upright original

"""A small grey picture of a whole image, and where its faces are in it."""

import math
import struct
from dataclasses import dataclass

import cv2
import numpy as np

from emotionet_udf.faces.face import Face
from emotionet_udf.imaging.picture import Floats, Picture, Pixels, Region

SIZE = 128

_JPEG_QUALITY = 90
_HEADER = struct.Struct("<III")
_PLACE = np.dtype([("frame", "<f4", 4), ("to_image", "<f4", (2, 3))])
_LEVEL = [33, 133, 234, 127], [263, 362, 454, 356]  # landmarks that mirror each other
_FRAME_RADII = 4.0


def frame(face: Face) -> Region:
    """Return a level square around a face. It rests on all the landmarks, so it is steadier than the crop's."""
    points = face.crop.landmarks[:, :2] @ face.to_image[:, :2].T + face.to_image[:, 2]
    centre = points.mean(axis=0)
    dx, dy = (points[_LEVEL[1]] - points[_LEVEL[0]]).sum(axis=0).tolist()
    radius = float(np.linalg.norm(points - centre)) / math.sqrt(len(points))
    return Region(float(centre[0]), float(centre[1]), _FRAME_RADII * radius, math.atan2(dy, dx))


@dataclass(frozen=True)
class Thumbnail:
    width: int  # of the original, in whose pixels the faces are placed
    height: int
    grey: Pixels
    frames: list[Region]
    to_image: Floats  # (faces, 2, 3): from each crop

    @classmethod
    def of(cls, picture: Picture, faces: list[Face]) -> "Thumbnail":
        to_image = np.array([face.to_image for face in faces])
        return cls(picture.width, picture.height, picture.grey(SIZE), [frame(face) for face in faces], to_image)

    def to_bytes(self) -> bytes:
        places = np.array(
            list(zip(((f.x, f.y, f.side, f.angle) for f in self.frames), self.to_image, strict=True)), _PLACE
        )
        _, jpeg = cv2.imencode(".jpg", self.grey, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
        return _HEADER.pack(self.width, self.height, len(places)) + places.tobytes() + jpeg.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Thumbnail":
        width, height, faces = _HEADER.unpack_from(data)
        places = np.frombuffer(data, _PLACE, faces, _HEADER.size)
        jpeg = np.frombuffer(data, np.uint8, offset=_HEADER.size + places.nbytes)
        grey = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE))
        return cls(width, height, grey, [Region(*row) for row in places["frame"].tolist()], places["to_image"])

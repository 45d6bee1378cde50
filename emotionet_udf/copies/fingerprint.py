"""What the filter stage keeps of an image so that its copies can be found: perceptual hashes and a thumbnail."""

import cv2
import numpy as np

from emotionet_udf.copies import hashes
from emotionet_udf.copies.thumbnail import SIZE, Thumbnail, frame
from emotionet_udf.faces.face import Face
from emotionet_udf.imaging.picture import Floats, Picture, Pixels

_MOST_FACES = 3


def fingerprint(picture: Picture, faces: list[Face]) -> bytes:
    """Return the hash of the whole picture, then those of its largest faces, which survive crops and borders."""
    found = vectors(picture, faces)
    return hashes.of(found, np.arange(found.shape[1]) == 0).tobytes()


def vectors(picture: Picture, faces: list[Face]) -> Floats:
    """Return the (2, views, 24) vectors that `fingerprint` hashes."""
    largest = sorted(faces, key=lambda face: -face.height)[:_MOST_FACES]
    views = [_shrunk(picture.grey(SIZE)), *(face_view(picture, face) for face in largest)]
    return hashes.project(np.array([hashes.spectrum(view) for view in views]), np.arange(len(views)) == 0)


def thumbnail(picture: Picture, faces: list[Face]) -> bytes:
    """Return what, with the faces' crops, a proposed copy is verified on."""
    return Thumbnail.of(picture, faces).to_bytes()


def face_view(picture: Picture, face: Face) -> Pixels:
    return _shrunk(np.asarray(cv2.cvtColor(picture.view(frame(face), 2 * hashes.VIEW), cv2.COLOR_RGB2GRAY)))


def _shrunk(grey: Pixels) -> Pixels:
    return np.asarray(cv2.resize(grey, (hashes.VIEW, hashes.VIEW), interpolation=cv2.INTER_AREA))

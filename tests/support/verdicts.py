"""Compares two pictures as the dedup stage does."""

from importlib.resources import files

from PIL import Image

from emotionet_udf.copies.fingerprint import thumbnail
from emotionet_udf.copies.thumbnail import Thumbnail
from emotionet_udf.copies.verification import Evidence, compare
from emotionet_udf.faces.detection import read_faces
from support import copies


def photo(name):
    return Image.open(files("emotionet_jobs") / "photos" / f"{name}.jpg").convert("RGB")


COLLINS, HOPPER, ROCKET = photo("collins"), photo("hopper"), photo("rocket")


def read(image):
    picture, faces = read_faces(image if isinstance(image, bytes) else copies.jpeg(image))
    assert faces
    return picture, faces


def verdict(kept, copy):
    def evidence(picture, faces):
        return Evidence(Thumbnail.from_bytes(thumbnail(picture, faces)), lambda number: faces[number].crop)

    return compare(evidence(*read(kept)), evidence(*read(copy)))

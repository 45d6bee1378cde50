"""Finds the faces of an image, for a run, `inspect`, the API and training alike, and codes them outside a lake."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from emotionet_schemas.coding import EMOTION_COLUMNS
from emotionet_schemas.coding import coding as columns_of
from emotionet_schemas.statuses import Status
from emotionet_schemas.tables import FACE
from emotionet_udf.copies import fingerprint
from emotionet_udf.copies.phash import phash
from emotionet_udf.faces import detection
from emotionet_udf.faces.face import Face
from emotionet_udf.imaging.decoding import BadImage
from emotionet_udf.recognition.annotation import annotate
from emotionet_udf.recognition.model import Model

Row = dict[str, Any]

_PLACE = ("x", "y", "width", "height", "yaw", "pitch", "roll")
_FACES_AT_ONCE = 64


@dataclass(frozen=True)
class ImageFaces:
    """The faces of one image or frame by number. Where it has none, `status` and `detail` say why."""

    faces: dict[int, Face] = field(default_factory=dict)
    status: Status = Status.NO_FACE
    detail: str | None = detection.NO_FACE
    width: int | None = None
    height: int | None = None
    fingerprint: bytes | None = None  # with `thumbnail`, what a lake finds the image's copies by
    thumbnail: bytes = b""
    phash: str | None = None
    labels: Row = field(default_factory=dict)  # the caller's own columns, which `Coder` puts into each row


def examine(data: bytes, detector: str = detection.BLAZEFACE, fingerprinted: bool = False) -> ImageFaces:
    """Decode an image and find its faces, numbered from the left as in a `face_id`. A bad image raises nothing."""
    try:
        picture, faces, why_none = detection.search(data, detector)
    except BadImage as error:
        return ImageFaces({}, error.status, str(error))
    if not faces:
        return ImageFaces({}, Status.NO_FACE, why_none, picture.width, picture.height)
    found = dict(enumerate(faces)), Status.FACES, None, picture.width, picture.height
    if not fingerprinted:
        return ImageFaces(*found)
    evidence = fingerprint.fingerprint(picture, faces), fingerprint.thumbnail(picture, faces), phash(picture)
    return ImageFaces(*found, *evidence)


@dataclass(frozen=True)
class Coder:
    """A model, and the choices with which it codes images."""

    model: Model
    emotions: bool = True
    detector: str = detection.BLAZEFACE

    @property
    def schema(self) -> pa.Schema:
        """The columns of the rows that `code` yields, less the callers' labels."""
        return row_schema(self.emotions, self.model.aus)

    def code(self, images: Iterable[ImageFaces]) -> Iterator[list[Row]]:
        """Yield batches of rows: one for each face, and one for each image without any."""
        batch: list[ImageFaces] = []
        rows = 0
        for image in images:
            batch.append(image)
            rows += len(image.faces) or 1
            if rows >= _FACES_AT_ONCE:
                yield list(self._rows(batch))
                batch, rows = [], 0
        if batch:
            yield list(self._rows(batch))

    def _rows(self, images: list[ImageFaces]) -> Iterator[Row]:
        crops = [face.crop for image in images for face in image.faces.values()]
        codings = iter(annotate(self.model, crops, self.emotions).to_pylist())
        for image in images:
            if not image.faces:
                yield image.labels | {"status": image.status, "detail": image.detail}
            for number, face in image.faces.items():
                row, coding = image.labels | {"face": number} | {n: getattr(face, n) for n in _PLACE}, next(codings)
                if coding.pop("drawing"):
                    yield row | {"status": Status.DRAWING, "detail": "the face does not look photographed"}
                else:
                    yield row | {"status": Status.ANNOTATED} | coding


def row_schema(emotions: bool, aus: Iterable[int] = ()) -> pa.Schema:
    coding = [f for f in columns_of(aus) if f.name != "drawing" and (emotions or f.name not in EMOTION_COLUMNS)]
    verdict = [("status", pa.string()), ("detail", pa.string()), ("face", pa.int32())]
    return pa.schema([*verdict, *map(FACE.field, _PLACE), *coding])

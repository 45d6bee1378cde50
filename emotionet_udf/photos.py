"""Codes photos and frames outside a lake, by the same steps as a run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from emotionet_schemas.coding import EMOTION_COLUMNS
from emotionet_schemas.coding import coding as columns_of
from emotionet_schemas.tables import FACE
from emotionet_udf.faces import detection
from emotionet_udf.faces.face import Face
from emotionet_udf.imaging.decoding import BadImage
from emotionet_udf.recognition.annotation import annotate
from emotionet_udf.recognition.model import Model

Row = dict[str, Any]

ANNOTATED = "annotated"
_PLACE = ("x", "y", "width", "height", "yaw", "pitch", "roll")
_FACES_AT_ONCE = 64


@dataclass(frozen=True)
class Look:
    """The faces of one image or frame by number, or why it has none. `labels` go into each of its rows."""

    faces: dict[int, Face] = field(default_factory=dict)
    status: str = "no_face"
    detail: str = detection.NO_FACE
    labels: Row = field(default_factory=dict)


@dataclass(frozen=True)
class Coder:
    model: Model
    emotions: bool = True
    detector: str = detection.BLAZEFACE

    def look(self, data: bytes, **labels: Any) -> Look:
        """Find the faces of an image, numbered from the left as in a `face_id`."""
        try:
            return Look(dict(enumerate(detection.read_faces(data, self.detector)[1])), labels=labels)
        except BadImage as error:
            return Look({}, error.status, str(error), labels)

    def code(self, looks: Iterable[Look]) -> Iterator[list[Row]]:
        """Yield batches of rows in `row_schema`: one for each face, and one for each look without any."""
        batch: list[Look] = []
        rows = 0
        for look in looks:
            batch.append(look)
            rows += len(look.faces) or 1
            if rows >= _FACES_AT_ONCE:
                yield list(self._rows(batch))
                batch, rows = [], 0
        if batch:
            yield list(self._rows(batch))

    def _rows(self, looks: list[Look]) -> Iterator[Row]:
        crops = [face.crop for look in looks for face in look.faces.values()]
        codings = iter(annotate(self.model, crops, self.emotions).to_pylist())
        for look in looks:
            if not look.faces:
                yield look.labels | {"status": look.status, "detail": look.detail}
            for number, face in look.faces.items():
                row, coding = look.labels | {"face": number} | {n: getattr(face, n) for n in _PLACE}, next(codings)
                if coding.pop("drawing"):
                    yield row | {"status": "drawing", "detail": "the face does not look photographed"}
                else:
                    yield row | {"status": ANNOTATED} | coding


def row_schema(emotions: bool, aus: Iterable[int] = ()) -> pa.Schema:
    coding = [f for f in columns_of(aus) if f.name != "drawing" and (emotions or f.name not in EMOTION_COLUMNS)]
    verdict = [("status", pa.string()), ("detail", pa.string()), ("face", pa.int32())]
    return pa.schema([*verdict, *map(FACE.field, _PLACE), *coding])

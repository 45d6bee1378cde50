"""The pictures that the app shows. Each is encoded afresh from pixels, so no byte from the web reaches a browser."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from emotionet_jobs.analysis.html.gallery import shown
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import PackReader
from emotionet_schemas.series import BOX
from emotionet_schemas.tables import POINTER
from emotionet_udf.faces.face import Crop
from emotionet_udf.imaging.decoding import decode
from emotionet_udf.imaging.picture import Floats, Pixels

PHOTO_SIDE, THUMBNAIL_SIDE = 900, 320
_GREEN, _AMBER = (90, 255, 140), (255, 200, 40)
_LEAST_DOTTED = 60  # pixels; on a smaller face the landmarks would be one blot
_BITS = 4  # of a pixel, for OpenCV's drawing
_ORIGINALS = f"""
    SELECT image_id, {", ".join(POINTER.names)} FROM downloads SEMI JOIN given USING (image_id)
    WHERE pack IS NOT NULL AND image_id NOT IN (SELECT value FROM tombstones WHERE kind = 'image') ORDER BY fetched_at
"""

Row = Mapping[str, Any]


def crop_jpeg(lake: Lake, face: Row, landmarks: bool) -> bytes:
    crop = _crop(lake, face)
    if not landmarks:
        return shown(crop)
    plain = replace(crop, jpeg=shown(crop)).rgb()
    rgb = np.asarray(cv2.resize(plain, None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC), np.uint8)
    _dot(rgb, crop.landmarks[:, :2] * 3, 1.3)
    return _jpeg(rgb)


def originals(lake: Lake, image_ids: Iterable[str]) -> dict[str, Row]:
    """Return the pointer to each of these images whose original is stored."""
    given = pa.table({"image_id": pa.array(image_ids, pa.string())})
    rows = duckdb_views.select(lake, _ORIGINALS, ["downloads", "tombstones"], given=given).to_pylist()
    return {row["image_id"]: row for row in rows}


def photo_jpeg(lake: Lake, original: Row, side: int, face: Row | None = None) -> bytes:
    """Return a whole photo, with a face's box and landmarks."""
    with PackReader(lake) as packs:
        picture = decode(packs.read(original), side)
    scale = side / max(picture.width, picture.height)
    width, height = (max(1, round(length * scale)) for length in (picture.width, picture.height))
    method = cv2.INTER_AREA if width < picture.rgb.shape[1] else cv2.INTER_CUBIC
    rgb = np.asarray(cv2.resize(picture.rgb, (width, height), interpolation=method), np.uint8)
    if face:
        box = [round(face[name] * scale) for name in BOX]
        cv2.rectangle(rgb, box, _AMBER, 2)
        if (crop := _crop(lake, face)).outline is not None and box[2] >= _LEAST_DOTTED:
            corners = np.array([[0, 0], [width, 0], [width, height]], np.float32)
            to_photo = cv2.getAffineTransform(crop.outline[:3].copy(), corners)
            _dot(rgb, crop.landmarks[:, :2] @ to_photo[:, :2].T + to_photo[:, 2], min(1.5, box[2] / 200))
    return _jpeg(rgb)


def _crop(lake: Lake, face: Row) -> Crop:
    with PackReader(lake) as packs:
        return Crop.from_bytes(packs.read(face))


def _dot(rgb: Pixels, points: Floats, radius: float) -> None:
    for point in np.rint((points - 0.5) * 2**_BITS).astype(int).tolist():
        cv2.circle(rgb, point, round(radius * 2**_BITS), _GREEN, -1, cv2.LINE_AA, _BITS)


def _jpeg(rgb: Pixels) -> bytes:
    return cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes()

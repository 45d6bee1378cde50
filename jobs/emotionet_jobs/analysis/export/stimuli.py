"""The layout for experiments: each face cut from its original, upright and at the original's own resolution."""

import io
import math
import re
import warnings
from collections.abc import Mapping
from itertools import groupby
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
from PIL import Image, ImageCms

from emotionet_jobs.analysis.export.layout import ORIGINALS, Layout
from emotionet_jobs.inputs.walking import path_of
from emotionet_jobs.lake.commits import Damaged
from emotionet_jobs.lake.packs import image_id
from emotionet_schemas.errors import UserError
from emotionet_schemas.tables import FILE_URL
from emotionet_udf.faces.face import CROP_SIZE, Crop
from emotionet_udf.faces.mesh import MARGIN
from emotionet_udf.imaging import decoding
from emotionet_udf.imaging.picture import Picture, Pixels, Region

Row = Mapping[str, Any]

_BEYOND_EDGE = (128, 128, 128)
_READ = ["face_id", "image_id", "url", "x", "y", "width", "height", "roll", ORIGINALS]


class Stimuli(Layout):
    for_publishing = needs_originals = True

    def write(self, faces: pa.Table) -> None:
        (self.folder / "stimuli").mkdir(exist_ok=True)
        rows, crops = faces.select(_READ).to_pylist(), self.crops(faces)
        names, sides = [f"stimuli/{row['face_id']}.png" for row in rows], [0] * len(rows)
        in_turn = sorted(range(len(rows)), key=lambda at: rows[at]["image_id"])
        for _, group in groupby(in_turn, lambda at: rows[at]["image_id"]):
            places = list(group)
            original = self._original(rows[places[0]])
            picture, to_srgb = _decoded(rows[places[0]], original), _to_srgb(original)
            for at in places:
                pixels = cut(picture, _region(rows[at], crops[at], picture), to_srgb)
                (self.folder / names[at]).write_bytes(cv2.imencode(".png", pixels[..., ::-1])[1].tobytes())
                sides[at] = len(pixels)
        columns = self.published(faces).add_column(0, "side", pa.array(sides, pa.int32()))
        self.append_csv("stimuli.csv", columns.add_column(0, "image", pa.array(names, pa.string())))

    def _original(self, row: Row) -> bytes:
        """Return the very bytes that the face was found in: from the lake, or else from a local file."""
        for copy in row[ORIGINALS]:
            try:
                return self.packs.read(copy)
            except Damaged:
                continue
        for path in (path_of(copy["url"]) for copy in row[ORIGINALS] if re.match(FILE_URL, copy["url"])):
            if path.is_file() and image_id(data := decoding.read_file(path)) == row["image_id"]:
                return data
        raise UserError(
            f"stimuli are cut from originals, and that of face {row['face_id']} is deleted or damaged in the lake, "
            f"with no unchanged local file to stand in: {row['url']}. Put the file back, or run its URL into a new "
            "lake. The other layouts need no original"
        )


def _decoded(row: Row, original: bytes) -> Picture:
    try:
        return decoding.decode(original, decoding.MAX_SIDE)
    except decoding.BadImage as error:
        raise UserError(f"cannot cut face {row['face_id']} from {row['url']}: {error}") from None


def _to_srgb(original: bytes) -> ImageCms.ImageCmsTransform | None:
    """Return what converts a photo's colours, if it has a readable RGB profile. Experiment software assumes sRGB."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(original)) as image:
            profile = image.info.get("icc_profile")
        if not profile:
            return None
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), "RGB", "RGB")
    except (OSError, SyntaxError, ValueError, ImageCms.PyCMSError):
        return None  # broken metadata does not spoil the pixels


def cut(picture: Picture, region: Region, to_srgb: ImageCms.ImageCmsTransform | None = None) -> Pixels:
    """Return a region at the picture's own scale, and grey beyond its edge."""
    x, y, side = (length / picture.reduction for length in (region.x, region.y, region.side))
    size = max(1, round(side))
    left, top = max(0, math.floor(x - size)), max(0, math.floor(y - size))  # OpenCV cannot warp a whole panorama
    near = picture.rgb[top : math.ceil(y + size), left : math.ceil(x + size)]
    if to_srgb:
        near = np.asarray(to_srgb.apply(Image.fromarray(near)))
    matrix = Region(x - left, y - top, size, region.angle).to_image(size)
    matrix[:, 2] += (matrix[:, 0] + matrix[:, 1]) / 2 - 0.5  # OpenCV puts whole numbers at pixel centres
    flags = cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(near, matrix, (size, size), flags=flags, borderValue=_BEYOND_EDGE))


def _region(row: Row, crop: Crop, picture: Picture) -> Region:
    """Return the square that the crop shows. One of lake format 1 does not tell, so the face's box stands in."""
    if crop.outline is None:
        centre = row["x"] + row["width"] / 2, row["y"] + row["height"] / 2
        return Region(*centre, MARGIN * max(row["width"], row["height"]), math.radians(row["roll"]))
    corners = np.array([[0, 0], [picture.width, 0], [picture.width, picture.height]], np.float32)
    return Region.shown_by(cv2.getAffineTransform(crop.outline[:3], corners).astype(np.float32), CROP_SIZE)

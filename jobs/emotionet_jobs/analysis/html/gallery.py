"""The gallery: ranked faces on one page, like the paper's Figure 1."""

import base64
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import cv2
import numpy as np

from emotionet_jobs.analysis.html.pages import write_page
from emotionet_jobs.analysis.query import Matches
from emotionet_jobs.analysis.terms import intensities
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import PackReader
from emotionet_schemas.facs import au_column, au_name
from emotionet_schemas.tables import FILE_URL
from emotionet_schemas.views import CREDIT
from emotionet_udf.faces.face import CROP_SIZE, Crop

_COLUMNS = ("face_id", "url", "posterior", "emotion", "emotions", "prototype", "hidden", "keywords", "aus", *CREDIT)
_PIXELS = np.dstack(np.meshgrid(*[np.arange(0.5, CROP_SIZE, dtype=np.float32)] * 2))
_BLANK = 128


def write_gallery(path: Path, lake: Lake, matches: Matches, limit: int) -> None:
    columns = ", ".join([*_COLUMNS, "reviewed", *map(au_column, lake.aus())])
    rows = matches.rows(columns, limit, crops=True).read_all().to_pylist()
    with PackReader(lake) as packs:
        faces = [row | _card(row, Crop.from_bytes(packs.read(row)), path.resolve().parent) for row in rows]
    write_page(path, "gallery.html", matches=matches, faces=faces)


def shown(crop: Crop) -> bytes:
    """Return a crop's JPEG, with grey in place of the smear that fills it beyond the picture's edge."""
    if not (beyond := crop.beyond_edge(_PIXELS) > 0).any():
        return crop.jpeg
    return cv2.imencode(".jpg", np.where(beyond[..., None], _BLANK, crop.rgb()[..., ::-1]))[1].tobytes()


def short_name(url: str) -> str:
    """Return a local file's name, or a web address's host."""
    return unquote(PurePosixPath(url).name) if re.match(FILE_URL, url) else url.split("://")[-1].split("/")[0]


def _card(row: Mapping[str, Any], crop: Crop, folder: Path) -> dict[str, Any]:
    # A page gets passed around, so it tells nothing of a local file's folders but those below its own.
    beside = folder.as_uri().rstrip("/") + "/"
    return {
        "image": f"data:image/jpeg;base64,{base64.b64encode(shown(crop)).decode()}",
        "codes": [(au, letter, au_name(au)) for au, letter in intensities(row).items()],
        "name": short_name(row["url"]),
        "relative": f"./{row['url'].removeprefix(beside)}" if row["url"].startswith(beside) else None,
    }

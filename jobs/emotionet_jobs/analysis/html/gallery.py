"""The gallery: ranked faces on one page, like the paper's Figure 1."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from emotionet_jobs.analysis.html.pages import write_page
from emotionet_jobs.analysis.query import Matches
from emotionet_jobs.analysis.terms import intensities
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import PackReader
from emotionet_schemas.facs import ACTION_UNITS, AUS, au_column
from emotionet_schemas.views import CREDIT
from emotionet_udf.faces.face import Crop

_COLUMNS = ("face_id", "url", "posterior", "emotion", "emotions", "keywords", "aus", *map(au_column, AUS), *CREDIT)


def write_gallery(path: Path, lake: Lake, matches: Matches, limit: int) -> None:
    rows = matches.rows(", ".join(_COLUMNS), limit, crops=True).read_all().to_pylist()
    with PackReader(lake) as packs:
        faces = [row | _card(row, Crop.from_bytes(packs.read(row))) for row in rows]
    write_page(path, "gallery.html", matches=matches, faces=faces)


def _card(row: Mapping[str, Any], crop: Crop) -> dict[str, Any]:
    # A page gets passed around, so it names a local file without the folders above it.
    local = row["url"].startswith("file:")
    return {
        "jpeg": base64.b64encode(crop.jpeg).decode(),
        "codes": [(au, letter, ACTION_UNITS[au]) for au, letter in intensities(row).items()],
        "origin": unquote(row["url"].rpartition("/")[2]) if local else row["url"].split("://")[-1].split("/")[0],
    }

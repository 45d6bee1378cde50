"""The pages of videos: their list, and each one's AUs over time."""

from collections import defaultdict
from typing import Any

from flask import Blueprint, abort

from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.webapp.responses import desk, render, rows_of_page
from emotionet_schemas.facs import BLINK, au_column

routes = Blueprint("films", __name__)

_COLUMNS, _HEIGHT = 600, 5  # of a plot; its height is intensity E
_FACES_SHOWN, _EPISODES_SHOWN = 8, 4000


@routes.get("/videos")
def videos() -> str:
    return render("videos.html", **rows_of_page("FROM videos"))


@routes.get("/videos/<image_id>")
def timeline(image_id: str) -> str:
    lake = desk().catalogue.lake
    aus = sorted({*lake.aus(), BLINK})
    with duckdb_views.connect(lake) as connection:

        def rows(query: str) -> list[dict[str, Any]]:
            found: list[dict[str, Any]] = connection.sql(query, params=[image_id]).to_arrow_table().to_pylist()
            return found

        (video,) = rows("FROM videos WHERE image_id = $1") or abort(404, "the lake has no such video")
        columns, seconds = max(1, min(_COLUMNS, video["frames"] or 1)), video["seconds"] or 1
        longest = (
            f"SELECT face FROM frames WHERE image_id = $1 GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {_FACES_SHOWN}"
        )
        peaks = ", ".join(f"max({au_column(au)}_intensity) AS {au_column(au)}" for au in aus)
        series = rows(f"""
            SELECT face, floor(seconds * {columns / seconds}) AS slot, min(seconds) AS seconds, {peaks}
            FROM frames WHERE image_id = $1 AND face IN ({longest}) GROUP BY face, slot ORDER BY face, slot
        """)
        episodes = rows(f"FROM episodes WHERE image_id = $1 ORDER BY peak DESC LIMIT {_EPISODES_SHOWN}")
    plots: dict[int, dict[int, dict[str, Any]]] = defaultdict(dict)
    for face in sorted({row["face"] for row in series}):
        own = [row for row in series if row["face"] == face]
        for au in aus:
            if points := [(row["seconds"], row[au_column(au)]) for row in own if row[au_column(au)] is not None]:
                spans = [one for one in episodes if (one["face"], one["au"]) == (face, au)]
                plots[face][au] = {"path": _area(points, seconds / columns), "episodes": spans}
    return render("timeline.html", video=video, plots=plots, seconds=seconds, height=_HEIGHT)


def _area(points: list[tuple[float, float]], step: float) -> str:
    """Return an SVG path over seconds and intensities, with a gap wherever the AU was not seen."""
    parts, last = [], None
    for second, intensity in points:
        if last is None or second - last > 2.5 * step:
            parts.append(f"{'' if last is None else f'h{step:.4f}V0Z'}M{second:.3f} 0")
        parts.append(f"L{second:.3f} {intensity:.2f}")
        last = second
    return f"{''.join(parts)}h{step:.4f}V0Z"

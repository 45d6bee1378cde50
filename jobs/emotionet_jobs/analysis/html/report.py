"""The report: the funnel from URL to face, and how AUs, emotions and concepts occur together."""

from collections import Counter
from pathlib import Path
from typing import Any

import duckdb

from emotionet_jobs.analysis.html.pages import write_page
from emotionet_jobs.analysis.query import has_emotions
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_schemas.facs import ACTION_UNITS, AUS, INTENSITIES, au_column

NO_CATEGORY = "no category"
_CONCEPTS_SHOWN, _EMOTIONS_SHOWN = 25, 12

# Each step, and the statuses of the URLs that end before it.
_FUNNEL = {
    "URLs and files": (),
    "fetched": ("failed", "blocked", "forgotten"),
    "decoded": ("undecodable", "too_large"),
    "with a face": ("no_face",),
    "distinct": ("duplicate",),
    "annotated photos": ("drawing", "pending"),
}
# The senses of one word, such as happiness.n.01 and happiness.n.02, share a row.
_CONCEPT_EMOTIONS = rf"""
    SELECT concept, coalesce(emotion, '{NO_CATEGORY}') AS emotion, count(*) AS faces
    FROM expressions JOIN (
        SELECT DISTINCT image_id,
            coalesce(replace(regexp_replace(concept, '\.\w\.\d+$', ''), '_', ' '), keyword) AS concept
        FROM image_sightings WHERE NOT placeholder
    ) USING (image_id)
    WHERE concept IS NOT NULL GROUP BY ALL ORDER BY ALL
"""


def write_report(path: Path, lake: Lake) -> None:
    with duckdb_views.connect(lake) as connection:
        figures = summarise(connection)
    name = lake.location.rstrip("/").rpartition("/")[2]
    write_page(path, "report.html", name=name, words=ACTION_UNITS, intensities=INTENSITIES, **figures)


def summarise(connection: duckdb.DuckDBPyConnection) -> dict[str, Any]:
    """Return the report's figures."""
    patterns = connection.sql("SELECT aus, count(*) FROM expressions GROUP BY ALL").fetchall()
    together: Counter[tuple[int, int]] = Counter()
    for aus, count in patterns:
        together.update({(one, other): count for one in aus for other in aus})
    grades = ", ".join(f"histogram({au_column(au)}), count({au_column(au)}_prob)" for au in AUS)
    (row,) = connection.sql(f"SELECT {grades} FROM expressions").fetchall()
    figures = {
        "funnel": _funnel(connection),
        "faces": sum(count for _, count in patterns),
        "model_id": connection.sql("SELECT max(model_id) FROM current_model").fetchall()[0][0],
        "levels": {au: levels or {} for au, levels, coded in zip(AUS, row[::2], row[1::2], strict=True) if coded},
        "together": together,
        "emotions": [],
        "concepts": [],
    }
    return figures | _emotions(connection) if has_emotions(connection) else figures


def _funnel(connection: duckdb.DuckDBPyConnection) -> list[tuple[str, int, dict[str, int]]]:
    """Return each step with the number of URLs that reach it, and the number lost just before it by status."""
    counts = connection.sql("SELECT status, stage, count(*) FROM outcomes GROUP BY ALL ORDER BY ALL").fetchall()
    steps = list(_FUNNEL)
    losses: dict[str, Counter[str]] = {step: Counter() for step in steps}
    for status, stage, count in counts:
        step = next((step for step, statuses in _FUNNEL.items() if status in statuses), None)
        if status in ("failed", "pending"):  # either can happen at more than one stage
            step = {"crawl": "fetched", "filter": "decoded"}.get(stage, steps[-1])
        if step:
            losses[step][status] += count
    left, funnel = sum(count for *_, count in counts), []
    for step, lost in losses.items():
        left -= lost.total()
        funnel.append((step, left, dict(lost)))
    return funnel


def _emotions(connection: duckdb.DuckDBPyConnection) -> dict[str, Any]:
    query = f"SELECT coalesce(emotion, '{NO_CATEGORY}'), count(*) FROM expressions GROUP BY 1 ORDER BY 2 DESC, 1"
    emotions = connection.sql(query).fetchall()
    columns = [name for name, _ in emotions[:_EMOTIONS_SHOWN]]
    by_concept: dict[str, Counter[str]] = {}
    for concept, emotion, count in connection.sql(_CONCEPT_EMOTIONS).fetchall():
        by_concept.setdefault(concept, Counter())[emotion if emotion in columns else "other"] += count
    largest = sorted(by_concept.items(), key=lambda item: -item[1].total())[:_CONCEPTS_SHOWN]
    others = ["other"] if len(emotions) > len(columns) else []
    return {"emotions": emotions, "concepts": largest, "columns": columns + others, "concept_count": len(by_concept)}

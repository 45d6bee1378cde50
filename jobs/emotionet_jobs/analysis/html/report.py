"""The report: the funnel from URL to face, and how AUs, emotions and concepts occur together."""

from collections import Counter
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from emotionet_jobs.analysis import query
from emotionet_jobs.analysis.abilities import Abilities
from emotionet_jobs.analysis.html.pages import write_page
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_schemas.facs import INTENSITIES, PARTS, au_column, au_name
from emotionet_schemas.statuses import Status
from emotionet_schemas.views import CONCEPT_WORD

_CONCEPTS_SHOWN, _EMOTIONS_SHOWN = 25, 12

# Each step, and why URLs end before it.
_FUNNEL: dict[str, dict[str, str]] = {
    "URLs and files": {},
    "fetched": {
        Status.FAILED: "that failed",
        Status.BLOCKED: "barred by a rule",
        Status.FORGOTTEN: "forgotten on request",
    },
    "decoded": {Status.UNDECODABLE: "damaged or not an image", Status.TOO_LARGE: "too large"},
    "with a face": {Status.NO_FACE: "with no face found"},
    "distinct": {Status.DUPLICATE: "copied from another"},
    "annotated photos": {
        Status.DRAWING: "drawn, not photographed",
        Status.REJECTED: "rejected by a coder",
        Status.PENDING: "still waiting",
    },
}
_REASONS = {status: words for reasons in _FUNNEL.values() for status, words in reasons.items()}
_CATEGORY = "coalesce(emotion, if(len(hidden) > 0, 'partly hidden', 'no category'))"
_CONCEPT_EMOTIONS = f"""
    SELECT word, {_CATEGORY}, count(*) FROM expressions JOIN (
        SELECT DISTINCT image_id, coalesce(word, keyword) AS word
        FROM image_sightings LEFT JOIN families USING (concept) WHERE NOT placeholder
    ) USING (image_id)
    WHERE word IS NOT NULL GROUP BY ALL ORDER BY ALL
"""


def write_report(path: Path, lake: Lake) -> None:
    with duckdb_views.connect(lake) as connection:
        figures = summarise(connection)
    name = lake.location.rstrip("/").rpartition("/")[2]
    write_page(path, "report.html", name=name, intensities=INTENSITIES, **figures)


def summarise(connection: duckdb.DuckDBPyConnection) -> dict[str, Any]:
    """Return the report's figures."""
    model = Abilities(connection)
    faces, model_id = connection.sql("SELECT count(*), max(model_id) FROM expressions").fetchall()[0]
    figures = {"funnel": _funnel(connection), "faces": faces, "model_id": model_id}
    figures |= {"aus": _aus(connection, model.aus), "hidden": _hidden(connection)}
    return figures | (_emotions(connection) if model.emotions else {"emotions": [], "basic": [], "concepts": []})


def _aus(connection: duckdb.DuckDBPyConnection, aus: list[int]) -> list[dict[str, Any]]:
    """Count each AU, alone and with each other one, out of the faces in which it could be seen."""
    present = [f"list_contains(aus, {au})" for au in aus]
    seen = [f"{au_column(au)}_prob IS NOT NULL" for au in aus]
    patterns = connection.sql(f"SELECT count(*), {', '.join(present + seen)} FROM expressions GROUP BY ALL")
    counts = np.zeros((len(aus) + 1, 2 * len(aus)))
    for batch in patterns.to_arrow_reader(100_000):
        faces, *flags = (column.to_numpy(zero_copy_only=False).astype(float) for column in batch.columns)
        counts += np.array([*flags[: len(aus)], np.ones(len(faces))]) * faces @ np.transpose(flags)
    *rows, everyone = counts.astype(int).tolist()
    grades = ", ".join(f"histogram({au_column(au)})" for au in aus)
    (levels,) = connection.sql(f"SELECT {grades} FROM expressions").fetchall()
    return [
        {
            "au": au,
            "name": au_name(au),
            "count": everyone[at],
            "seen": everyone[len(aus) + at],
            "levels": [(levels[at] or {}).get(level, 0) for level in range(1, len(INTENSITIES) + 1)],
            "together": list(zip(rows[at][: len(aus)], rows[at][len(aus) :], strict=True)),
        }
        for at, au in enumerate(aus)
    ]


def _hidden(connection: duckdb.DuckDBPyConnection) -> list[tuple[str, int]]:
    parts = ", ".join(f"count_if(list_contains(hidden, '{part}'))" for part in PARTS)
    told, *counts = connection.sql(f"SELECT count(hidden), count_if(hidden = []), {parts} FROM expressions").fetchall()[
        0
    ]
    return list(zip(["nothing", *PARTS], counts, strict=True)) if told else []


def _funnel(connection: duckdb.DuckDBPyConnection) -> list[tuple[str, int, dict[str, int]]]:
    """Return each step with the number of URLs that reach it, and the number lost just before it by reason."""
    counts = connection.sql("SELECT status, stage, count(*) FROM outcomes GROUP BY ALL ORDER BY ALL").fetchall()
    steps = list(_FUNNEL)
    losses: dict[str, Counter[str]] = {step: Counter() for step in steps}
    for status, stage, count in counts:
        step = next((step for step, statuses in _FUNNEL.items() if status in statuses), None)
        if status in (Status.FAILED, Status.PENDING):  # either can happen at more than one stage
            step = {"crawl": "fetched", "filter": "decoded"}.get(stage, steps[-1])
        if step:
            losses[step][_REASONS[status]] += count
    left, funnel = sum(count for *_, count in counts), []
    for step, lost in losses.items():
        left -= lost.total()
        funnel.append((step, left, dict(lost)))
    return funnel


def _emotions(connection: duckdb.DuckDBPyConnection) -> dict[str, Any]:
    def counts(category: str) -> list[tuple[str, int]]:
        return connection.sql(f"SELECT {category}, count(*) FROM expressions GROUP BY 1 ORDER BY 2 DESC, 1").fetchall()

    emotions, basic = counts(_CATEGORY), [row for row in counts("basic_emotion") if row[0]]
    connection.register("families", _families(connection))
    columns = [name for name, _ in emotions[:_EMOTIONS_SHOWN]]
    by_concept: dict[str, Counter[str]] = {}
    for concept, emotion, count in connection.sql(_CONCEPT_EMOTIONS).fetchall():
        by_concept.setdefault(concept, Counter())[emotion if emotion in columns else "other"] += count
    largest = sorted(by_concept.items(), key=lambda item: -item[1].total())[:_CONCEPTS_SHOWN]
    others = ["other"] if len(emotions) > len(columns) else []
    concepts = {"concepts": largest, "columns": columns + others, "concept_count": len(by_concept)}
    return {"emotions": emotions, "basic": basic} | concepts


def _families(connection: duckdb.DuckDBPyConnection) -> pa.Table:
    """Pair the word of each concept that was sighted with all that `query --concept` takes it for."""
    stored = query.stored_concepts(connection)
    sighted = f"SELECT {CONCEPT_WORD}, list(DISTINCT concept) FROM sightings WHERE concept IS NOT NULL GROUP BY 1"
    pairs = [
        {"word": word, "concept": concept}
        for word, own in connection.sql(sighted).fetchall()
        for concept in query.with_hyponyms(query.senses(word, stored) or own, stored) or own
    ]
    return pa.Table.from_pylist(pairs, pa.schema([("word", pa.string()), ("concept", pa.string())]))

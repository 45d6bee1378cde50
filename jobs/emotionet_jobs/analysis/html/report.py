"""The report: the funnel from URL to face, and how AUs, emotions and concepts occur together."""

from collections import Counter
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emotionet_jobs.analysis import query
from emotionet_jobs.analysis.abilities import Abilities
from emotionet_jobs.analysis.html.pages import write_page
from emotionet_jobs.lake import duckdb_views, models
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.tallies import keeping
from emotionet_schemas.facs import INTENSITIES, PARTS, au_name
from emotionet_schemas.statuses import Status
from emotionet_schemas.views import CONCEPT_WORD, views

Rows = list[dict[str, Any]]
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
_SIGHTED = "SELECT DISTINCT concept FROM sightings WHERE concept IS NOT NULL"
# A face counts once for each word that its image was found under.
_CONCEPT_EMOTIONS = """
    SELECT word, category, sum(n)::BIGINT FROM words JOIN (
        SELECT DISTINCT words, coalesce(word, pair[2]) AS word
        FROM (SELECT words, unnest(words::JSON::TEXT[][]) AS pair FROM (SELECT DISTINCT words FROM words))
        LEFT JOIN families ON concept = pair[1]
    ) USING (words)
    WHERE word IS NOT NULL GROUP BY ALL ORDER BY ALL
"""


def write_report(path: Path, lake: Lake) -> None:
    name = lake.location.rstrip("/").rpartition("/")[2]
    write_page(path, "report.html", name=name, intensities=INTENSITIES, **figures(lake))


def figures(lake: Lake) -> dict[str, Any]:
    tallies = keeping.current(lake, "stages", "words", "patterns", "levels", "looks")
    looks = tallies["looks"].to_pylist()
    with duckdb_views.connect(lake, ["concepts", "sightings", "annotations", "models"]) as connection:
        model = Abilities(duckdb_views.define(connection, {"current_model": views()["current_model"]}))
        found: dict[str, Any] = {
            "faces": sum(row["n"] for row in looks),
            "model_id": models.shown(lake) if looks else None,
        }
        found |= {"funnel": _funnel(tallies["stages"]), "hidden": _hidden(looks)}
        found |= {"aus": _aus(model.aus, tallies["patterns"], tallies["levels"])}
        if not model.emotions:
            return found | {"emotions": [], "basic": [], "concepts": []}
        return found | _emotions(connection.register("words", tallies["words"]), looks)


def _aus(aus: list[int], patterns: pa.Table, levels: pa.Table) -> list[dict[str, Any]]:
    """Count each AU, alone and with each other one, out of the faces in which it could be seen."""
    counts = np.zeros((len(aus) + 1, 2 * len(aus)))
    for batch in patterns.to_batches(100_000):
        lists = [pc.binary_join_element_wise("", batch[name].fill_null(""), "", " ") for name in ("present", "seen")]
        flags = [pc.match_substring(some, f" {au} ").to_numpy(zero_copy_only=False) for some in lists for au in aus]
        faces = batch["n"].to_numpy().astype(float)
        counts += np.array([*flags[: len(aus)], np.ones(len(faces))]) * faces @ np.transpose(flags)
    *rows, everyone = counts.astype(int).tolist()
    graded = {(int(row["au"]), int(row["level"])): row["n"] for row in levels.to_pylist()}
    return [
        {
            "au": au,
            "name": au_name(au),
            "count": everyone[at],
            "seen": everyone[len(aus) + at],
            "levels": [graded.get((au, level), 0) for level in range(1, len(INTENSITIES) + 1)],
            "together": list(zip(rows[at][: len(aus)], rows[at][len(aus) :], strict=True)),
        }
        for at, au in enumerate(aus)
    ]


def _hidden(looks: Rows) -> list[tuple[str, int]]:
    told = [(row["hidden"].split() or ["nothing"], row["n"]) for row in looks if row["hidden"] is not None]
    return [(part, sum(n for parts, n in told if part in parts)) for part in ("nothing", *PARTS)] if told else []


def _funnel(stages: pa.Table) -> list[tuple[str, int, dict[str, int]]]:
    """Return each step with the number of URLs that reach it, and the number lost just before it by reason."""
    counts = sorted((row["status"], row["stage"], row["n"]) for row in stages.to_pylist())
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


def _emotions(connection: duckdb.DuckDBPyConnection, looks: Rows) -> dict[str, Any]:
    def ranked(column: str) -> list[tuple[str, int]]:
        names = {row[column] for row in looks} - {None}
        counts = [(name, sum(row["n"] for row in looks if row[column] == name)) for name in names]
        return sorted(counts, key=lambda pair: (-pair[1], pair[0]))

    emotions, basic = ranked("category"), ranked("basic_emotion")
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
    sighted = f"SELECT {CONCEPT_WORD}, list(concept) FROM ({_SIGHTED}) GROUP BY 1"
    pairs = [
        {"word": word, "concept": concept}
        for word, own in connection.sql(sighted).fetchall()
        for concept in query.with_hyponyms(query.senses(word, stored) or own, stored) or own
    ]
    return pa.Table.from_pylist(pairs, pa.schema([("word", pa.string()), ("concept", pa.string())]))

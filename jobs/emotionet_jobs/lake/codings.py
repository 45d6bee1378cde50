"""The files of coded videos.

A coding is one video under one model and one set of choices. Its id is made from those, so whoever codes it writes
the same rows under the same name: one file in each of `PER_CODING`. A row of `video_codings` then puts it in sight.
Until then, the stretches that are measured wait in `STRETCHES`, where a rerun finds them.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator

import pyarrow as pa

from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Damaged, Lake
from emotionet_schemas.tables import PER_CODING, VIDEO_CODINGS

STRETCHES = "_stretches"
_GENERATION = 1  # raised when the same choices would give other rows

# Only a coding that has rows has files.
_EXPECTED = "SELECT coding_id FROM videos WHERE frames IS NOT NULL"


def coding_id(image_id: str, model_id: str, *choices: object) -> str:
    digest = hashlib.sha256(repr((_GENERATION, *choices)).encode()).hexdigest()[:8]
    return f"{image_id}-{model_id}-{digest}"


def file_of(table: str, coding: str) -> str:
    return Lake.file(table, 0, coding)


def stored(lake: Lake) -> set[str | None]:
    """Return the codings that have all their files."""
    return set.intersection(*(set(lake.listing(table)) for table in PER_CODING))


def stretches(lake: Lake) -> set[str]:
    return {f"{STRETCHES}/{entry.base_name}" for entry in lake.storage.entries(STRETCHES)}


def record(lake: Lake, rows: Iterable[dict[str, object]]) -> None:
    """Let the views show these codings, in place of any earlier ones of their videos under the same model."""
    given = pa.Table.from_pylist(list(rows), VIDEO_CODINGS).drop_columns("sequence")
    query = """
        WITH latest AS (FROM video_codings QUALIFY sequence = max(sequence) OVER (PARTITION BY image_id, model_id))
        SELECT g.*, {sequence} AS sequence FROM given g
        ANTI JOIN latest l ON l.coding_id = g.coding_id AND l.detail IS NOT DISTINCT FROM g.detail ORDER BY image_id
    """

    def fresh() -> pa.Table:
        numbered = query.format(sequence=lake.count("video_codings"))
        return duckdb_views.select(lake, numbered, ["video_codings"], given=given)

    lake.append("video_codings", fresh)


def of_images(lake: Lake, images: Collection[str]) -> list[str]:
    """Return every file that holds something of these videos."""
    names = [name for table in PER_CODING for name in lake.files(table)] + sorted(stretches(lake))
    return [name for name in names if name.split("/")[1].split("-")[0] in images]


def unreadable(lake: Lake) -> Iterator[Damaged]:
    for name in (name for table in PER_CODING for name in lake.files(table)):
        try:
            for _ in lake.batches(name):
                pass
        except Damaged as damage:
            yield damage


def missing(lake: Lake) -> list[str]:
    """Return the files that the views should show, and that are gone."""
    if not lake.numbers("video_codings"):
        return []
    shown = duckdb_views.select(lake, _EXPECTED)["coding_id"].to_pylist()
    names = (file_of(table, coding) for coding in shown for table in PER_CODING)
    return [name for name in names if not lake.storage.exists(name)]

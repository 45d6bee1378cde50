"""Notices committed files that have gone missing.

A hole in a table's numbers shows at once. The loss of its last file shows by the table that is derived from it, or by
the counts that each run records when it ends.
"""

import json
from collections import Counter
from collections.abc import Sequence

from emotionet_jobs.lake.commits import Damaged, Lake
from emotionet_schemas.tables import PER_CODING, TABLES

COUNTS = "commit-counts.json"
# File N of each is made from file N of the other.
UPSTREAM = {"annotations": "duplicates", "duplicates": "images", "images": "downloads"}
_COUNTED = [table for table in TABLES if table not in PER_CODING]  # `video_codings` tells which files those have


def missing(lake: Lake, tables: Sequence[str] = _COUNTED) -> list[tuple[str, int, str | None]]:
    """Return the table, number and model of each file that was committed and is gone."""
    expected: Counter[tuple[str, str | None]] = Counter()
    for name, count in _recorded(lake).items():
        table, _, model = name.partition("/")
        expected[table, model or None] = count
    gone = []
    for table in reversed(tables):  # downstream first, as a run may be committing meanwhile
        listed = lake.listing(table)
        for model_id in {*listed, *(model_id for name, model_id in expected if name == table)}:
            numbers = listed.get(model_id, set())
            count = max(numbers, default=-1) + 1
            if model_id is None or model_id == _shown(lake):  # any other model just has to catch up when it is chosen
                count = max(count, expected[table, model_id])
            gone += [(table, number, model_id) for number in range(count) if number not in numbers]
            if upstream := UPSTREAM.get(table):
                expected[upstream, None] = max(expected[upstream, None], count)
    return [commit for commit in reversed(gone) if not lake.storage.exists(lake.file(*commit))]


def verify(lake: Lake, tables: Sequence[str] = _COUNTED) -> None:
    """Raise `Damaged` if a file is missing, unless it is among the last of `annotations`, which any run adds."""
    for table, number, model_id in missing(lake, tables):
        if model_id is None or number < max(lake.listing(table).get(model_id, [0])):
            raise Damaged(lake, lake.file(table, number, model_id), "is missing")


def record(lake: Lake, tables: Sequence[str] = _COUNTED) -> None:
    """Note how many files each table has."""
    counts = {
        f"{table}/{model_id}" if model_id else table: max(numbers) + 1
        for table in tables
        for model_id, numbers in lake.listing(table).items()
    }
    recorded = _recorded(lake)
    counts |= {name: max(count, counts.get(name, 0)) for name, count in recorded.items()}
    if counts != recorded:
        with lake.replacing(COUNTS) as file:
            file.write(json.dumps(counts, indent=1, sort_keys=True).encode())


def _shown(lake: Lake) -> str | None:
    numbers = lake.listing("models").get(None)
    try:
        return str(lake.read(lake.file("models", max(numbers)))["model_id"][0]) if numbers else None
    except (Damaged, IndexError):
        return None


def _recorded(lake: Lake) -> dict[str, int]:
    try:
        return {name: int(count) for name, count in json.loads(lake.storage.read(COUNTS)).items()}
    except (FileNotFoundError, ValueError):
        return {}  # the counts are derived, and the next run writes them again

"""What is tallied, and how it is counted from rows.

A family is the URLs and images that downloads and near copies link to each other. No view looks beyond a family, so
each tally of a lake is the sum of its families' tallies. A new one must have that property too.
"""

import hashlib
from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from emotionet_schemas.facs import au_column
from emotionet_schemas.overruling import SHOWN_MODEL
from emotionet_schemas.tables import tables
from emotionet_schemas.views import CATEGORY, reached, views


class Tally(NamedTuple):
    """The number of rows that have each value of up to three columns of text."""

    keys: tuple[str, ...]
    rows: str  # with the slots of `_for_aus`
    weight: str = "1"


_FACES = "current_annotations WHERE NOT drawing"
TALLIES = {
    "placeholders": Tally(("image_id", "host"), "FROM placeholders"),
    "blocked_images": Tally(("image_id", "detail"), "FROM blocked_images"),
    # Faces that a `forget` has yet to erase.
    "unswept": Tally(
        ("model_id",),
        f"""SELECT model_id FROM annotations SEMI JOIN forgotten_images USING (image_id)
        WHERE model_id = {SHOWN_MODEL}""",
    ),
    "stages": Tally(("stage", "crawl_id", "status"), "FROM outcomes"),
    "reasons": Tally(("detail", "status"), "FROM outcomes"),
    "hosts": Tally(("host", "status"), "FROM outcomes"),
    # A URL counts for every crawl that met it.
    "crawls": Tally(
        ("crawl_id", "status", "detail"),
        """SELECT crawl_id, status, detail FROM outcomes UNION ALL SELECT crawl_id, status, detail FROM (
            SELECT DISTINCT url, met.crawl_id, o.status, o.detail
            FROM (SELECT url, crawl_id FROM sightings UNION ALL SELECT url, crawl_id FROM downloads) met
            JOIN outcomes o USING (url) WHERE met.crawl_id IS DISTINCT FROM o.crawl_id
        )""",
    ),
    # Faces by all that their image was found under: pairs of a concept and a keyword, as JSON. A window can spill to
    # the disk, where an aggregate of lists cannot.
    "words": Tally(
        ("words", "category"),
        f"""SELECT words, {CATEGORY} AS category FROM current_annotations JOIN (
            SELECT image_id, '[' || string_agg(pair, ',') OVER whole || ']' AS words
            FROM (
                SELECT DISTINCT image_id, json_array(concept, keyword)::TEXT AS pair FROM image_sightings
                WHERE NOT placeholder AND coalesce(concept, keyword) IS NOT NULL
            )
            WINDOW whole AS (PARTITION BY image_id ORDER BY pair ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)
            QUALIFY row_number() OVER whole = 1
        ) USING (image_id) WHERE NOT drawing""",
    ),
    # Faces by the AUs that are present, and by those that could be seen.
    "patterns": Tally(
        ("present", "seen"),
        f"""SELECT array_to_string(aus, ' ') AS present, concat_ws(' ', {{seen}}) AS seen, faces
        FROM (SELECT aus, {{are_seen}}, count(*) AS faces FROM {_FACES} GROUP BY ALL)""",
        "faces",
    ),
    "levels": Tally(
        ("au", "level"),
        f"""SELECT au, unnest(map_keys(counts))::TEXT AS level, unnest(map_values(counts)) AS faces
        FROM (SELECT unnest([{{aus}}])::TEXT AS au, unnest([{{histograms}}]) AS counts FROM {_FACES})""",
        "faces",
    ),
    "looks": Tally(
        ("category", "basic_emotion", "hidden"),
        f"""SELECT category, basic_emotion, trim(replace(hidden::TEXT, ',', ''), '[]') AS hidden, faces
        FROM (SELECT {CATEGORY} AS category, basic_emotion, hidden, count(*) AS faces FROM {_FACES} GROUP BY ALL)""",
        "faces",
    ),
}
_COLUMNS = {
    "sightings": ["url", "version", "keyword", "concept", "screened", "crawl_id"],
    "downloads": ["url", "version", "host", "image_id", "status", "detail", "crawl_id", "attempt", "fetched_at"],
    "images": ["image_id", "url", "status", "detail"],
    "duplicates": ["image_id", "duplicate_of", "detail"],
    "annotations": ["image_id", "face_id", "model_id", "x", "y", "width", "height", "drawing"],
    "video_codings": ["image_id", "model_id", "status", "detail", "sequence"],
    "tombstones": ["kind", "value"],
}
_KEYS = ("first", "second", "third")
SUMS = pa.schema([*((name, pa.string()) for name in ("tally", *_KEYS)), ("n", pa.int64())])
# Worked out once, since several tallies use them.
_HELD = {
    **dict.fromkeys(("placeholders", "blocked_images", "current_reviews"), "*"),
    "outcomes": "url, status, detail, stage, host, crawl_id",
}


def inputs(aus: list[int]) -> dict[str, pa.Schema]:
    """Return all that the tallies read, but for `reviews`, in a lake with columns for these AUs."""
    codes = ["aus", "hidden", "emotion", "basic_emotion", *(au_column(au) + end for au in aus for end in ("", "_prob"))]
    columns, stored = _COLUMNS | {"annotations": _COLUMNS["annotations"] + codes}, tables(aus)
    return {table: pa.schema(map(stored[table].field, names)) for table, names in columns.items()}


def count(connection: duckdb.DuckDBPyConnection, names: Collection[str], aus: list[int], any_reviews: bool) -> pa.Table:
    """Return some tallies of the stored tables that a connection has, as rows of `SUMS`."""
    connection.execute("SET preserve_insertion_order = false")
    definitions = views(aus, any_reviews)
    for view in filter(_reached(names, definitions).__contains__, definitions):
        rows = definitions[view]
        if columns := _HELD.get(view):
            columns = columns if "crawls" in names else columns.removeprefix("url, ")
            connection.execute(f"CREATE OR REPLACE TEMP TABLE held_{view} AS SELECT {columns} FROM ({rows})")
            rows = f"FROM held_{view}"
        connection.execute(f"CREATE OR REPLACE TEMP VIEW {view} AS {rows}")
    return pa.concat_tables(connection.sql(counting(name, aus)).to_arrow_table().cast(SUMS) for name in names)


@cache
def rules() -> str:
    """Return a hash of all SQL behind the tallies, so that those that another release counted are not trusted."""
    definitions = views()
    used = [definitions[view] for view in sorted(_reached(TALLIES, definitions) & definitions.keys())]
    return hashlib.sha256(repr((TALLIES, used)).encode()).hexdigest()[:16]


def heed_reviews(names: Collection[str]) -> bool:
    """Tell whether a review can change one of these tallies."""
    return "reviews" in _reached(names, views())


def _reached(names: Collection[str], definitions: dict[str, str]) -> set[str]:
    return reached(" ".join(TALLIES[name].rows for name in names), definitions)


def counting(name: str, aus: list[int]) -> str:
    """Return the SQL of one tally, over the lake's views."""
    keys, template, weight = TALLIES[name]
    rows = template.format_map(_for_aus(aus))
    values = [*keys, *["NULL::TEXT"] * len(_KEYS)]
    columns = ", ".join(f'{value} AS "{key}"' for key, value in zip(_KEYS, values, strict=False))
    return f"SELECT '{name}' AS tally, {columns}, sum({weight})::BIGINT AS n FROM ({rows}) GROUP BY {', '.join(keys)}"


def _for_aus(aus: list[int]) -> dict[str, str]:
    slots = {
        "aus": "{au}",
        "histograms": "histogram({column})",
        "are_seen": "{column}_prob IS NOT NULL AS seen{au}",
        "seen": "if(seen{au}, {au}, NULL)",
    }
    return {slot: ", ".join(each.format(au=au, column=au_column(au)) for au in aus) for slot, each in slots.items()}


def total(parts: Iterable[pa.Table]) -> pa.Table:
    """Add up rows of `SUMS`, and leave out those that come to nothing."""
    rows = pa.concat_tables(parts).group_by(["tally", *_KEYS], use_threads=False).aggregate([("n", "sum")])
    return rows.filter(rows["n_sum"].cast(pa.bool_())).rename_columns(SUMS.names)


def one(sums: pa.Table, name: str) -> pa.Table:
    """Return a tally under its own columns' names, with its counts as `n`."""
    keys = TALLIES[name].keys
    rows = sums.filter(pc.equal(sums["tally"], name))
    return rows.select([*_KEYS[: len(keys)], "n"]).rename_columns([*keys, "n"])

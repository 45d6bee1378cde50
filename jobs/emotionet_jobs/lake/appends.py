"""How sightings and downloads enter a lake, whether they come from folders or from the web."""

import pyarrow as pa
import pyarrow.compute as pc

from emotionet_crawler.failures import DEFERRED, OVER_LIMIT
from emotionet_crawler.urls import HOST
from emotionet_jobs.lake import chores, duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.index import lookups
from emotionet_schemas.statuses import IS_FLAGGED, Status
from emotionet_schemas.tables import DOWNLOADS, SIGHTING_KEY, SIGHTINGS, conformed, numbered

# Of the relation `{rows}`, those whose `url` has a tombstone, or whose host or a domain above it has one.
TOMBSTONED = f"""
    SELECT url FROM {{rows}} WHERE url IN (SELECT value FROM tombstones WHERE kind = 'url')
    UNION
    SELECT url FROM (SELECT url, '.' || lower(regexp_extract(url, '{HOST}', 1)) AS dotted FROM {{rows}})
    JOIN (SELECT value FROM tombstones WHERE kind = 'domain') ON right(dotted, length(value) + 1) = '.' || value
"""
# Of a row of `downloads`: no run tries its URL again; no request was made.
# Lakes of format 1 say this of local videos too.
_NO_IMAGE = "url LIKE 'file:%' AND detail = 'not in a known image format'"
IS_FINAL = f"(transient IS NOT TRUE AND NOT coalesce(detail LIKE '{OVER_LIMIT.format('%')}' OR {_NO_IMAGE}, false))"
IS_DEFERRAL = f"coalesce(contains(detail, '{DEFERRED}'), false)"

_KEY = ", ".join(SIGHTING_KEY)
_UNLESS_BARRED = ", ".join(
    f"n.{name}" if name in ("url", "version", "source", "crawl_id") else f"if(b.url IS NULL, n.{name}, NULL) AS {name}"
    for name in SIGHTINGS.names
)
# The sightings in `given` that the lake lacks. The first of several copies counts, except that a flag is never lost to
# a copy without one. A row that is `only_a_flag` counts for a URL that has another sighting. What a tombstone bars is
# kept bare, so that `outcomes` can name it.
_NEW_SIGHTINGS = f"""
    WITH known AS (
        SELECT {_KEY}, if({IS_FLAGGED}, 1, 0) AS flagged FROM sightings WHERE url IN (SELECT url FROM given)
    ),
    offered AS (
        SELECT * FROM given WHERE NOT only_a_flag
        UNION ALL SELECT * FROM given WHERE only_a_flag
            AND url IN (SELECT url FROM given WHERE NOT only_a_flag UNION ALL SELECT url FROM known)
    ),
    allowed AS (
        SELECT {_UNLESS_BARRED}, position, if(b.url IS NULL AND {IS_FLAGGED}, 1, 0) AS flagged
        FROM offered n LEFT JOIN ({TOMBSTONED.format(rows="given")}) b ON b.url = n.url
    )
    SELECT {", ".join(SIGHTINGS.names)}, position
    FROM (SELECT *, row_number() OVER (PARTITION BY {_KEY} ORDER BY flagged DESC, position) AS nth FROM allowed) n
    ANTI JOIN known s
        ON {" AND ".join(f"s.{name} IS NOT DISTINCT FROM n.{name}" for name in SIGHTING_KEY)} AND s.flagged >= n.flagged
    ANTI JOIN (SELECT url, version FROM downloads WHERE status = '{Status.FORGOTTEN}') f
        ON f.url = n.url AND f.version = n.version
    WHERE nth = 1
"""
# What `_NEW_SIGHTINGS` reads of the lake.
_NEW_SIGHTINGS_READS = {
    "sightings": [*SIGHTING_KEY, "screened"],
    "downloads": ["url", "version", "status"],
    "tombstones": ["kind", "value"],
}
_EARLIER = ["url", "version", "attempt", "transient", "detail", "fetched_at"]
_NEW_DOWNLOADS = f"""
    SELECT n.* EXCLUDE (position), coalesce(tried.attempts, 0) + if({IS_DEFERRAL}, 0, 1) AS attempt,
        n.url IN ({TOMBSTONED.format(rows="given")}) AS url_barred,
        coalesce(n.image_id IN (SELECT value FROM tombstones WHERE kind = 'image'), false) AS image_barred
    FROM (SELECT * FROM given QUALIFY row_number() OVER (PARTITION BY url, version ORDER BY position) = 1) n
    ANTI JOIN (SELECT url, version FROM earlier WHERE {IS_FINAL}) e ON e.url = n.url AND e.version = n.version
    ANTI JOIN earlier same ON same.url = n.url AND same.version = n.version AND same.fetched_at = n.fetched_at
    LEFT JOIN (SELECT url, max(attempt) AS attempts FROM earlier GROUP BY url) tried ON tried.url = n.url
    ORDER BY position
"""
_STEP = ("source", "endpoint", "keyword", "concept", "cursor", "status", "detail")
_NEW_STEPS = f"""
    SELECT * FROM given n
    ANTI JOIN searches s ON {" AND ".join(f"s.{name} IS NOT DISTINCT FROM n.{name}" for name in _STEP)}
    ORDER BY keyword, concept
"""
_BARRED_BYTES = f"""
    SELECT url FROM given WHERE image_id IN (SELECT value FROM tombstones WHERE kind = 'image')
        OR (image_id IS NOT NULL AND url IN ({TOMBSTONED.format(rows="given")}))
    LIMIT 1
"""
FORGOTTEN = {
    "status": Status.FORGOTTEN,
    "detail": "forgotten on request",
    "transient": False,
    **dict.fromkeys(("image_id", "pack", "pack_offset", "pack_length")),
}


def commit_concepts(lake: Lake, rows: pa.Table) -> int:
    """Add the concepts that the lake lacks."""
    query = "SELECT DISTINCT ON (concept) * FROM given ANTI JOIN concepts USING (concept) ORDER BY concept"
    return lake.append("concepts", lambda: duckdb_views.select(lake, query, ["concepts"], given=rows))


def commit_sightings(lake: Lake, rows: pa.Table) -> int:
    """Add the sightings that the lake lacks, and return how many they were."""
    return lake.append("sightings", lambda: new_sightings(lake, rows))


def new_sightings(lake: Lake, rows: pa.Table, stop: int | None = None) -> pa.Table:
    """Return the sightings that the lake lacks, or its commits of sightings before `stop` do."""
    marks = rows["only_a_flag"] if "only_a_flag" in rows.column_names else pa.repeat(False, rows.num_rows)
    given = numbered(conformed(rows, SIGHTINGS).append_column("only_a_flag", marks))
    known = {
        table: lookups.rows(lake, table, "url", given["url"], _NEW_SIGHTINGS_READS[table], end)
        for table, end in {"sightings": stop, "downloads": None}.items()
    }
    known["tombstones"] = tombstones_of(lake, given)
    return duckdb_views.select(lake, f"{_NEW_SIGHTINGS} ORDER BY position", [], given=given, **known)


def commit_searches(lake: Lake, rows: pa.Table) -> int:
    """Add steps of searches. A search that fails as it did last time adds nothing to the record."""
    return lake.append("searches", lambda: duckdb_views.select(lake, _NEW_STEPS, ["searches"], given=rows))


def commit_downloads(lake: Lake, rows: pa.Table) -> int:
    """Add one batch, less the URLs that another run has settled and the attempts that are on record. Return its size.

    Earlier rows take precedence among copies. `attempt` is numbered here, and a row that a tombstone covers
    becomes `forgotten`.
    """
    given = numbered(rows.select([name for name in rows.column_names if name != "attempt"]))

    def fresh() -> pa.Table:
        tombstones = tombstones_of(lake, given)
        # Also for the rows that another run has settled, since their bytes are in this run's packs all the same.
        if len(tombstones) and len(duckdb_views.select(lake, _BARRED_BYTES, [], given=given, tombstones=tombstones)):
            chores.add(lake, chores.SWEEP)
        earlier = lookups.rows(lake, "downloads", "url", given["url"], _EARLIER)
        new = duckdb_views.select(lake, _NEW_DOWNLOADS, [], given=given, earlier=earlier, tombstones=tombstones)
        # A URL that was barred while it was being fetched keeps its image's id, which leads the sweep to its copies.
        return as_forgotten(new, pc.or_(new["image_barred"], pc.and_(new["url_barred"], new["image_id"].is_null())))

    return lake.append("downloads", fresh)


def as_forgotten(rows: pa.Table, is_gone: pa.ChunkedArray) -> pa.Table:
    """Return rows of `downloads`, with nothing but their URLs left of those that are gone."""
    rows = conformed(rows, DOWNLOADS)
    for name, value in FORGOTTEN.items() if pc.any(is_gone).as_py() else ():
        column = pc.if_else(is_gone, pa.scalar(value, rows[name].type), rows[name])
        rows = rows.set_column(rows.column_names.index(name), name, column)
    return rows


def tombstones_of(lake: Lake, rows: pa.Table) -> pa.Table:
    """Return the tombstones that may cover these rows, by their `url` or any `image_id`."""
    names = [name for name in ("url", "image_id") if name in rows.column_names]
    values = pa.chunked_array([chunk for name in names for chunk in rows[name].cast(pa.string()).chunks], pa.string())
    asked = {"kind": ["domain"], "value": values}
    return pa.concat_tables(lookups.rows(lake, "tombstones", *pair, ["kind", "value"]) for pair in asked.items())


def unforgotten(lake: Lake, rows: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Split rows with a `url` into those that may be requested and those that a tombstone bars.

    Pass the barred ones to `commit_downloads` with any status, and it records them as forgotten.
    """
    if not len(tombstones := tombstones_of(lake, rows)):
        return rows, rows.slice(0, 0)
    barred = duckdb_views.select(lake, TOMBSTONED.format(rows="given"), [], given=rows, tombstones=tombstones)
    is_barred = pc.is_in(rows["url"], barred["url"])
    return rows.filter(pc.invert(is_barred)), rows.filter(is_barred)

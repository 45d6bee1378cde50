"""How sightings and downloads enter a lake, whether they come from folders or from the web."""

import pyarrow as pa
import pyarrow.compute as pc

from emotionet_crawler.failures import DEFERRED, OVER_LIMIT
from emotionet_crawler.urls import HOST
from emotionet_jobs.lake import chores, duckdb_views
from emotionet_jobs.lake.commits import Lake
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
# The sightings in `given` that the lake lacks, in SQL that Spark and DuckDB both run. The first of several copies
# counts, except that a flag is never lost to a copy without one. A row that is `only_a_flag` counts for a URL that
# has another sighting. What a tombstone bars is kept bare, so that `outcomes` can name it.
NEW_SIGHTINGS = f"""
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
# What `NEW_SIGHTINGS` reads of the lake.
NEW_SIGHTINGS_READS = {
    "sightings": [*SIGHTING_KEY, "screened"],
    "downloads": ["url", "version", "status"],
    "tombstones": ["kind", "value"],
}
_NEW_DOWNLOADS = f"""
    WITH earlier AS (SELECT * FROM downloads WHERE url IN (SELECT url FROM given))
    SELECT n.* EXCLUDE (position), coalesce(tried.attempts, 0) + if({IS_DEFERRAL}, 0, 1) AS attempt,
        n.url IN ({TOMBSTONED.format(rows="given")}) AS url_barred,
        coalesce(n.image_id IN (SELECT value FROM tombstones WHERE kind = 'image'), false) AS image_barred
    FROM (SELECT * FROM given QUALIFY row_number() OVER (PARTITION BY url, version ORDER BY position) = 1) n
    ANTI JOIN (SELECT url, version FROM earlier WHERE {IS_FINAL}) e ON e.url = n.url AND e.version = n.version
    LEFT JOIN (SELECT url, max(attempt) AS attempts FROM earlier GROUP BY url) tried ON tried.url = n.url
    ORDER BY position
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
    marks = rows["only_a_flag"] if "only_a_flag" in rows.column_names else pa.repeat(False, rows.num_rows)
    given = numbered(conformed(rows, SIGHTINGS).append_column("only_a_flag", marks))
    query = f"{NEW_SIGHTINGS} ORDER BY position"
    return lake.append("sightings", lambda: duckdb_views.select(lake, query, list(NEW_SIGHTINGS_READS), given=given))


def commit_downloads(lake: Lake, rows: pa.Table) -> int:
    """Add one batch, less the URLs that another run has settled, and return its size.

    Earlier rows take precedence among copies. `attempt` is numbered here, and a row that a tombstone covers
    becomes `forgotten`.
    """
    given = numbered(rows.select([name for name in rows.column_names if name != "attempt"]))

    # Also for the rows that another run has settled, since their bytes are in this run's packs all the same.
    if lake.numbers("tombstones") and duckdb_views.select(lake, _BARRED_BYTES, ["tombstones"], given=given).num_rows:
        chores.add(lake, chores.SWEEP)

    def fresh() -> pa.Table:
        new = duckdb_views.select(lake, _NEW_DOWNLOADS, ["downloads", "tombstones"], given=given)
        if not pc.any(pc.or_(new["url_barred"], new["image_barred"])).as_py():
            return new
        # A URL that was barred while it was being fetched keeps its image's id, which leads the sweep to its copies.
        gone = pc.or_(new["image_barred"], pc.and_(new["url_barred"], new["image_id"].is_null())).to_pylist()
        rows = [row | FORGOTTEN if goes else row for row, goes in zip(new.to_pylist(), gone, strict=True)]
        return pa.Table.from_pylist(rows, DOWNLOADS)

    return lake.append("downloads", fresh)


def unforgotten(lake: Lake, rows: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Split rows with a `url` into those that may be requested and those that a tombstone bars.

    Pass the barred ones to `commit_downloads` with any status, and it records them as forgotten.
    """
    if not rows.num_rows or not lake.numbers("tombstones"):
        return rows, rows.slice(0, 0)
    barred = set(
        duckdb_views.select(lake, TOMBSTONED.format(rows="given"), ["tombstones"], given=rows)["url"].to_pylist()
    )
    urls = rows["url"].to_pylist()
    return rows.filter([url not in barred for url in urls]), rows.filter([url in barred for url in urls])

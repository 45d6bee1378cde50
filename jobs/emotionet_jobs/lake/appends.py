"""How sightings and downloads enter a lake, whether they come from folders or from the web."""

import hashlib

import pyarrow as pa

from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import erase
from emotionet_schemas.tables import SIGHTING_KEY, numbered

# Of the relation `{rows}`, those whose `url` has a tombstone, or whose host or a domain above it has one.
TOMBSTONED = r"""
    SELECT url FROM {rows} WHERE url IN (SELECT value FROM tombstones WHERE kind = 'url')
    UNION
    SELECT url FROM (
        SELECT url, '.' || rtrim(lower(regexp_extract(url, '^(?i)https?://(?:[^/?#]*@)?(\[[^\]]*\]|[^/?#:]*)', 1)), '.')
            AS dotted
        FROM {rows}
    ) JOIN (SELECT value FROM tombstones WHERE kind = 'domain') ON ends_with(dotted, '.' || value)
"""

_SAME_SIGHTING = " AND ".join(f"s.{name} IS NOT DISTINCT FROM n.{name}" for name in SIGHTING_KEY)
_NEW_SIGHTINGS = f"""
    SELECT * EXCLUDE (position) FROM (
        SELECT * FROM given QUALIFY row_number() OVER (PARTITION BY {", ".join(SIGHTING_KEY)} ORDER BY position) = 1
    ) n
    ANTI JOIN (SELECT * FROM sightings WHERE url IN (SELECT url FROM given)) s ON {_SAME_SIGHTING}
    ANTI JOIN (SELECT url FROM downloads WHERE status = 'forgotten') USING (url)
    ORDER BY position
"""
_NEW_DOWNLOADS = f"""
    WITH earlier AS (SELECT * FROM downloads WHERE url IN (SELECT url FROM given))
    SELECT n.* EXCLUDE (position), coalesce(tried.attempts, 0) + 1 AS attempt,
        n.url IN ({TOMBSTONED.format(rows="given")})
            OR coalesce(n.image_id IN (SELECT value FROM tombstones WHERE kind = 'image'), false) AS tombstoned
    FROM (SELECT * FROM given QUALIFY row_number() OVER (PARTITION BY url, version ORDER BY position) = 1) n
    ANTI JOIN earlier e ON e.url = n.url AND e.version = n.version AND e.transient IS NOT TRUE
    LEFT JOIN (SELECT url, max(attempt) AS attempts FROM earlier GROUP BY url) tried ON tried.url = n.url
    ORDER BY position
"""
FORGOTTEN = {
    "status": "forgotten",
    "detail": "forgotten on request",
    "transient": False,
    **dict.fromkeys(("image_id", "pack", "pack_offset", "pack_length")),
}


def image_id(data: bytes) -> str:
    """Return the first half of the content's SHA-256."""
    return hashlib.sha256(data).hexdigest()[:32]


def commit_concepts(lake: Lake, rows: pa.Table) -> int:
    """Add the concepts that the lake lacks."""
    query = "SELECT DISTINCT ON (concept) * FROM given ANTI JOIN concepts USING (concept) ORDER BY concept"
    return lake.append("concepts", lambda: duckdb_views.select(lake, query, ["concepts"], given=rows))


def commit_sightings(lake: Lake, rows: pa.Table) -> int:
    """Add the sightings that the lake lacks, and return how many they were."""
    given = numbered(rows)
    return lake.append(
        "sightings", lambda: duckdb_views.select(lake, _NEW_SIGHTINGS, ["sightings", "downloads"], given=given)
    )


def commit_downloads(lake: Lake, rows: pa.Table) -> int:
    """Add one batch, less the URLs that another run has settled, and return its size.

    Earlier rows take precedence among copies. `attempt` is numbered here, and a row that a tombstone covers
    becomes `forgotten`.
    """
    given = numbered(rows.select([name for name in rows.column_names if name != "attempt"]))

    def fresh() -> pa.Table:
        new = duckdb_views.select(lake, _NEW_DOWNLOADS, ["downloads", "tombstones"], given=given)
        barred = new.filter(new["tombstoned"])
        if not barred.num_rows:
            return new
        for pack in set(barred["pack"].drop_null().to_pylist()):
            erase(lake, pack, set(barred["image_id"].to_pylist()))
        return pa.Table.from_pylist([row | FORGOTTEN if row["tombstoned"] else row for row in new.to_pylist()])

    return lake.append("downloads", fresh)


def unforgotten(lake: Lake, rows: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Split rows with a `url` into those that may be requested and those that a tombstone bars.

    Pass the barred ones to `commit_downloads` with any status, and it records them as forgotten.
    """
    if not lake.numbers("tombstones"):
        return rows, rows.slice(0, 0)
    barred = set(
        duckdb_views.select(lake, TOMBSTONED.format(rows="given"), ["tombstones"], given=rows)["url"].to_pylist()
    )
    urls = rows["url"].to_pylist()
    return rows.filter([url not in barred for url in urls]), rows.filter([url in barred for url in urls])

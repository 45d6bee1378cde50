"""The queue of a crawl, which is no table of its own: a sighting waits until a download settles it."""

from collections.abc import Iterator
from datetime import datetime

import pyarrow as pa

from emotionet_crawler.failures import OVER_LIMIT, PRIVATE
from emotionet_crawler.settings import WebSettings
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.appends import IS_DEFERRAL, IS_FINAL
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.stages.crawl import folders, sightings
from emotionet_schemas.statuses import IS_FLAGGED

_EXCEEDED = f"try_cast(regexp_extract(detail, '{OVER_LIMIT.format('(.*)')}', 1) AS DOUBLE)"
# A flag on any sighting of a URL rules out every version of it.
_PENDING = f"""
    WITH web AS (SELECT * FROM sightings WHERE source <> '{folders.SOURCE}'),
    flags AS (SELECT url, max(screened) AS flag FROM web WHERE {IS_FLAGGED} GROUP BY url),
    tried AS (
        SELECT url, version, count(*) FILTER (NOT {IS_DEFERRAL} AND {_EXCEEDED} IS NULL) AS attempts,
            NOT bool_or({IS_FINAL}) AND attempts < $attempts AND max(fetched_at) < $started
                AND coalesce(epoch(max(retry_at)) < epoch(now()) + $max_wait, true)
                AND coalesce(max({_EXCEEDED}) < $megabytes, true)
                AND ($private OR NOT starts_with(arg_max(detail, fetched_at), $refusal)) AS again
        FROM downloads SEMI JOIN web USING (url, version) GROUP BY url, version
    )
    SELECT url, version, if(bool_or(crawl_id = $crawl), $crawl, min(crawl_id)) AS crawl_id, max(mirror) AS mirror,
        coalesce(max(flag), max(screened)) AS screened, bool_or(source = '{sightings.WAT}') AS from_wat,
        bool_and(tried.url IS NULL) AS first, min(address) AS address, coalesce(max(attempts), 0) AS attempts
    FROM web LEFT JOIN tried USING (url, version) LEFT JOIN secrets USING (url) LEFT JOIN flags USING (url)
    WHERE tried.url IS NULL OR again
    GROUP BY url, version
"""
# A URL that makes its host ask for a pause must not come first every time. The hash mixes the hosts, and stays the
# same when a run is resumed.
_IN_ORDER = f"FROM ({_PENDING}) ORDER BY crawl_id <> $crawl, attempts, md5(url), version"
_COUNTS = f"SELECT crawl_id, count(*) AS urls FROM ({_PENDING}) WHERE screened IS NULL GROUP BY ALL ORDER BY ALL"


def batches(lake: Lake, settings: WebSettings, started: datetime, crawl_id: str, size: int) -> Iterator[pa.Table]:
    """Yield the URLs that were never tried, and those that an earlier run had bad luck with: this crawl's first."""
    yield from _select(lake, _IN_ORDER, settings, started, crawl_id, size)


def counts(lake: Lake, settings: WebSettings, started: datetime) -> dict[str, int]:
    """Return how many URLs of each crawl wait for a request."""
    found = _select(lake, _COUNTS, settings, started, "", 1000)
    return {row["crawl_id"]: row["urls"] for rows in found for row in rows.to_pylist()}


def _select(
    lake: Lake, query: str, settings: WebSettings, started: datetime, crawl_id: str, size: int
) -> Iterator[pa.Table]:
    parameters = {"attempts": settings.attempts, "started": started, "max_wait": settings.max_wait, "crawl": crawl_id}
    parameters |= {"private": settings.allow_private_hosts, "refusal": PRIVATE}
    parameters |= {"megabytes": float(f"{settings.max_megabytes:g}")}  # rounded as in a failure's detail
    with duckdb_views.connect(lake, ["sightings", "downloads"]) as connection:
        connection.execute("CREATE TEMP TABLE secrets (url TEXT, address TEXT)")
        for secrets in sightings.secrets(lake):
            connection.from_arrow(secrets).insert_into("secrets")
        connection.execute(f"CREATE TEMP TABLE pending AS {query}", parameters)  # a table can spill to disk
        for batch in connection.table("pending").to_arrow_reader(size):
            yield pa.Table.from_batches([batch])

"""Tells where every file or URL of a crawl went."""

from collections import Counter

from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.terminal.progress import say

_CAUSES_SHOWN = 3
_OUTCOMES = "SELECT status, detail, count(*) AS n FROM outcomes GROUP BY ALL ORDER BY n DESC, status, detail"
# Narrowing the tables, not the view, keeps the cost in proportion to the crawl.
_ONE_CRAWL = """
    ALTER VIEW sightings RENAME TO all_sightings;
    ALTER VIEW downloads RENAME TO all_downloads;
    CREATE TEMP VIEW sightings AS FROM all_sightings WHERE crawl_id = getvariable('crawl');
    CREATE TEMP VIEW downloads AS FROM all_downloads WHERE url IN (
        SELECT url FROM sightings UNION ALL SELECT url FROM all_downloads WHERE crawl_id = getvariable('crawl')
    );
"""


def summarise(lake: Lake, crawl_id: str | None) -> None:
    """Print the outcomes of one crawl, or of the whole lake."""
    with duckdb_views.connect(lake) as connection:
        if crawl_id:
            connection.execute("SET VARIABLE crawl = ?", [crawl_id]).execute(_ONE_CRAWL)
        outcomes = connection.execute(_OUTCOMES).fetchall()
    totals: Counter[str] = Counter()
    for status, _, count in outcomes:
        totals[status] += count
    if crawl_id and not totals:
        say("Found no file or URL that is new to the lake")
        return
    say(f"{f'Crawl {crawl_id}' if crawl_id else 'The lake'}, files and URLs: {totals.total():,}")
    for status, total in totals.most_common():
        causes = [f"{detail} ({count:,})" for same, detail, count in outcomes if same == status and detail]
        more = ["..."] if len(causes) > _CAUSES_SHOWN else []
        say(f"{total:>9,}  {status:<12} {'; '.join(causes[:_CAUSES_SHOWN] + more)}".rstrip())

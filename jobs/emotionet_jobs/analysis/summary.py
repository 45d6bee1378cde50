"""Tells where every file or URL of a crawl went."""

from collections import Counter

import pyarrow.compute as pc

from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.tallies import keeping
from emotionet_jobs.terminal.progress import say

_CAUSES_SHOWN = 3


def summarise(lake: Lake, crawl_id: str | None) -> None:
    """Print the outcomes of one crawl, or of the whole lake."""
    (counts,) = keeping.current(lake, "crawls" if crawl_id else "reasons").values()
    counts = counts.filter(pc.equal(counts["crawl_id"], crawl_id)) if crawl_id else counts
    ranked = counts.sort_by([("n", "descending"), ("status", "ascending"), ("detail", "ascending")])
    outcomes = [(row["status"], row["detail"], row["n"]) for row in ranked.to_pylist()]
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

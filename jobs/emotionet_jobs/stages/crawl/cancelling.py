"""Drops what a crawl has queued, as if it had never been given. What it has settled stays."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from emotionet_jobs.lake import duckdb_views, runs
from emotionet_jobs.lake.appends import IS_FINAL
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.crawls import backlog
from emotionet_jobs.lake.index import lookups
from emotionet_jobs.lake.upkeep.rewriting import drop
from emotionet_jobs.stages import pipeline
from emotionet_jobs.stages.crawl.web import alone_on_the_web
from emotionet_schemas.errors import UserError
from emotionet_schemas.statuses import IS_FLAGGED
from emotionet_schemas.tables import numbered

# A flag stays, since another crawl may ask for the same URL.
_IS_QUEUED = f"""
    ({IS_FLAGGED}) IS NOT TRUE
    AND NOT EXISTS (SELECT 1 FROM downloads d WHERE d.url = s.url AND d.version = s.version AND {IS_FINAL})
"""
_MARKS = f"SELECT {_IS_QUEUED} FROM given s ORDER BY position"


def cancel(lake: Lake, crawl_id: str) -> int:
    """Return how many URLs and files were dropped."""

    def is_own(rows: pa.Table) -> pa.ChunkedArray:
        return pc.equal(rows["crawl_id"], crawl_id).fill_null(False)

    def is_queued(rows: pa.Table) -> pa.ChunkedArray:
        if not pc.any(own := is_own(rows)).as_py():
            return own
        tried = lookups.rows(
            lake, "downloads", "url", rows.filter(own)["url"], ["url", "version", "transient", "detail"]
        )
        return pc.and_(own, duckdb_views.select(lake, _MARKS, [], given=numbered(rows), downloads=tried)[0])

    with pipeline.opened(lake) as stages, alone_on_the_web(lake := stages.lake), runs.alone(lake):
        queued: Counter[str] = Counter()
        for kind in (backlog.FILES, backlog.WEB):
            with backlog.current(lake, kind) as unsettled:
                for part in (*unsettled.parts, *unsettled.resting):
                    queued.update(part.queued)
        if crawl_id not in queued:
            others = f"; these have: {', '.join(sorted(map(str, queued)))}" if queued else ""
            raise UserError(f"the lake has nothing queued under the name {crawl_id!r}{others}")
        backlog.discard(lake)
        # Its searches start again if they are given again. So does every large list, which may share its URLs.
        drop(lake, "searches", ["crawl_id", "keyword"], lambda rows: pc.or_(is_own(rows), rows["keyword"].is_null()))
        drop(lake, "sightings", ["url", "version", "screened", "crawl_id"], is_queued)
    return queued[crawl_id]

"""Turns the backlog into a run's queue. What needs no request is settled on the way."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from functools import partial

import pyarrow as pa
from pyspark.sql import SparkSession

from emotionet_crawler import urls
from emotionet_crawler.download.client import normalised
from emotionet_crawler.download.frontier import Request
from emotionet_crawler.failures import Failure
from emotionet_crawler.sources import wat
from emotionet_jobs.cluster import tasks
from emotionet_jobs.cluster.tasks import Row
from emotionet_jobs.lake import appends, duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.crawls import backlog, slices
from emotionet_jobs.lake.crawls.backlog import Backlog, Part
from emotionet_jobs.lake.crawls.slices import Slice
from emotionet_jobs.stages.crawl import pieces, sightings
from emotionet_jobs.stages.crawl.pieces import Piece
from emotionet_jobs.stages.crawl.recording import FIRST_TRY, Causes, Errand, Recorder
from emotionet_jobs.stages.crawl.sightings import SECRETS, SHARD, WAT
from emotionet_schemas.statuses import NO_FACES, Status

_FEW_ROWS = 5000  # are planned sooner than a Spark job starts
_SECRET_BYTES_A_TASK, _SECONDS_A_BYTE = 32 << 20, 5e-8
_NO_SECRET = Failure(Status.FAILED, "its key or password is never stored: give the list again", transient=True)
_BARRED = Failure(Status.FORGOTTEN, str(appends.FORGOTTEN["detail"]))

# The run's own crawl goes first. A URL that makes its host ask for a pause must not come first every time. The hash
# mixes the hosts, and stays the same when a run is resumed.
_DUE = f"""
    SELECT url, version, if(is_own, $crawl, crawl_id) AS crawl_id, mirror, screened, from_wat, address, is_first,
        {FIRST_TRY} + if(is_own OR $crawl = '', 0, 3) + if(is_first, 0, if(attempts = 0, 1, 2)) AS rank
    FROM (
        SELECT url, version, bool_or(crawl_id = $crawl) IS TRUE AS is_own, min(crawl_id) AS crawl_id,
            max(mirror) AS mirror, max(screened) AS screened, bool_or(source = '{WAT}') AS from_wat,
            count(source) = count(*) AS is_first, {backlog.ATTEMPTS} AS attempts
        FROM given GROUP BY url, version
        HAVING coalesce(max(fetched_at) < $started, true)
            AND coalesce(epoch(max(retry_at)) < epoch(now()) + $max_wait, true)
    ) LEFT JOIN (SELECT url, min(address) AS address FROM secrets GROUP BY url) USING (url)
    ORDER BY rank, attempts, md5(url), version
"""


def plan(
    spark: SparkSession, errand: Errand, unsettled: Backlog, crawl_id: str, started: datetime
) -> tuple[list[Piece], Causes]:
    """Queue the URLs that were never tried, and those that an earlier run had bad luck with."""
    work = partial(_plan_part, errand, {"crawl": crawl_id, "started": started, "max_wait": errand.settings.max_wait})
    with slices.scratch(errand.lake) as folder:
        secrets = _secrets(errand.lake, folder, unsettled.partitions)
        parts = [(part, secrets[part.number]) for part in unsettled.parts]
        is_little = sum(part.rows for part in unsettled.parts) <= _FEW_ROWS
        planned = list(map(work, parts)) if is_little else tasks.each(spark, work, parts, "Queueing URLs")
    return [piece for queue, _ in planned for piece in queue], sum((causes for _, causes in planned), Counter())


def enqueue(errand: Errand, due: pa.Table) -> tuple[list[Piece], Causes]:
    """Queue rows with the columns of `_DUE`, or record why they are not requested."""
    allowed, barred = appends.unforgotten(errand.lake, due)
    requests = []
    with Recorder(errand) as recorder:
        for row in _rows(barred):
            recorder.add(_unjudged(row), _BARRED, row["version"])
        for row in _rows(allowed):
            if row["screened"]:
                status = Status.NO_FACE if row["screened"] == NO_FACES else Status.BLOCKED
                recorder.add(_unjudged(row), Failure(status, row["screened"]), row["version"])
                continue
            request = Request(row["url"], "", row["mirror"], crawl_id=row["crawl_id"], rank=row["rank"])
            if row["version"] == SHARD or (refusal := _aim(request, row)) is None:
                requests.append(request)
            elif refusal is not _NO_SECRET or row["is_first"]:
                recorder.add(request, refusal)
    return pieces.write(errand.lake, requests, errand.buckets), recorder.causes


def _plan_part(errand: Errand, parameters: Row, part: tuple[Part, list[Slice]]) -> tuple[list[Piece], Causes]:
    lake = errand.lake
    with duckdb_views.connect(lake, []) as connection:
        connection.register("given", lake.read(part[0].name))
        connection.register("secrets", slices.read(lake, part[1], SECRETS))
        due = connection.sql(_DUE, params=parameters).to_arrow_table()
    return enqueue(errand, due)


def _secrets(lake: Lake, folder: str, partitions: int) -> list[list[Slice]]:
    """Return the addresses that this run knows in full, in the backlog's partitions."""

    def scatter(names: list[str]) -> list[tuple[int, Slice]]:
        return slices.scatter(lake, folder, partitions, map(lake.read, names))

    sizes = sightings.secret_files(lake)
    groups = list(slices.grouped(sizes.items(), _SECRET_BYTES_A_TASK))
    return slices.partitions(lake.spread(scatter, groups, _SECONDS_A_BYTE * sum(sizes.values())), partitions)


def _aim(request: Request, row: Row) -> Failure | None:
    """Give a request its target, or return why it cannot be made."""
    if not row["address"] and urls.lacks_secrets(row["url"]):
        return _NO_SECRET
    request.mirror = None if request.mirror and urls.lacks_secrets(request.mirror) else request.mirror
    request.also_as = wat.AGENT if row["from_wat"] else None
    try:
        request.target = normalised(row["address"] or row["url"])
    except Failure as failure:
        return failure
    return None


def _unjudged(row: Row) -> Request:
    """A URL that is ruled out says nothing of whether a crawl works."""
    return Request(row["url"], "", crawl_id=row["crawl_id"], rank=FIRST_TRY + 1)


def _rows(table: pa.Table) -> Iterator[Row]:
    return (row for batch in table.to_batches(10_000) for row in batch.to_pylist())

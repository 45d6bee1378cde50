"""Downloads a batch of URLs on Spark. The driver deals out whole hosts, so each budget has one holder at a time."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pyarrow as pa
from pyspark.sql import SparkSession

from emotionet_crawler import urls
from emotionet_crawler.download.budgets import Budget, budget_name
from emotionet_crawler.download.client import normalised
from emotionet_crawler.download.downloader import Downloader
from emotionet_crawler.download.frontier import Frontier, Request
from emotionet_crawler.failures import Failure
from emotionet_crawler.settings import WebSettings
from emotionet_crawler.sources import shards, wat
from emotionet_jobs.cluster import tasks
from emotionet_jobs.cluster.tasks import Row
from emotionet_jobs.lake import appends, duckdb_views, packs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import ORIGINALS, PackWriter
from emotionet_jobs.stages.crawl import list_files
from emotionet_jobs.stages.crawl.sightings import SHARD, WAT
from emotionet_schemas.statuses import NO_FACES, Status
from emotionet_schemas.tables import DOWNLOADS
from emotionet_udf.imaging.decoding import MAX_BYTES, SNIFF_BYTES, BadImage, sniff

_SAMPLES_A_TASK = 5000
_NO_SECRET = Failure(Status.FAILED, "its key or password is never stored: give the list again", transient=True)
_PAUSES = "SELECT host, epoch(max(retry_at)) AS until FROM downloads WHERE retry_at > now() AND host NOTNULL GROUP BY 1"
_LEADS_TO_FORGOTTEN = Failure(Status.BLOCKED, "it leads to a forgotten domain or URL")
# The columns that `Fetcher.fetch` takes.
_AGAIN = f"""
    SELECT url, version, min(crawl_id) AS crawl_id, max(mirror) AS mirror, NULL::TEXT AS screened,
        bool_or(source = '{WAT}') AS from_wat, true AS first, NULL::TEXT AS address
    FROM (SELECT url, version FROM given) LEFT JOIN sightings USING (url, version)
    GROUP BY url, version ORDER BY md5(url)
"""


class Fetcher:
    """Carries budgets, robots.txt rules and half-followed redirects from one batch to the next."""

    def __init__(self, spark: SparkSession, lake: Lake, settings: WebSettings) -> None:
        self._spark, self._lake, self._settings = spark, lake, settings
        self._frontier = Frontier()
        self._under_way: dict[str, Request] = {}
        self.postponed = False  # some URL's host had had its share of a batch
        for pause in duckdb_views.select(lake, _PAUSES, ["downloads"]).to_pylist():
            name = budget_name(pause["host"])
            self._frontier.budgets.setdefault(name, Budget.of(name, settings)).pause(pause["until"] - time.time())

    def fetch(self, batch: pa.Table) -> list[Row]:
        """Return a row of `downloads` for each pending URL that is not postponed."""
        allowed, barred = appends.unforgotten(self._lake, batch)
        rows = [row | appends.FORGOTTEN for row in barred.to_pylist()]
        samples, wanted = [], {}
        for row in allowed.to_pylist():
            if row["screened"]:
                status = Status.NO_FACE if row["screened"] == NO_FACES else Status.BLOCKED
                rows.append(row | _failed(Failure(status, row["screened"])))
            elif row["version"] == SHARD:
                samples.append(row)
            elif (refusal := self._enter(row)) is None:
                wanted[row["url"]] = row
            elif refusal is not _NO_SECRET or row["first"]:
                rows.append(row | _failed(refusal))
        rows += [wanted[url] | outcome for url, outcome in self._download()]
        if samples:
            copy, given = partial(_copy_samples, self._lake), pa.Table.from_pylist(samples, batch.schema)
            copies = tasks.apply(self._spark, given, copy, DOWNLOADS, "Reading shards", _SAMPLES_A_TASK).to_pylist()
            rows += [sample | copied for sample, copied in zip(samples, copies, strict=True)]
        now = datetime.now(UTC)
        # Larger files come first, so that the best of several copies is the one that is kept.
        rows.sort(key=lambda row: (-(row.get("pack_length") or 0), row["url"]))
        return [row | {"host": urls.host_of(row["url"]), "fetched_at": now} for row in rows]

    def _enter(self, row: Row) -> Failure | None:
        """Put a URL on the frontier, or return why it cannot be requested."""
        if not row["address"] and urls.lacks_secrets(row["url"]):
            return _NO_SECRET
        mirror = None if urls.lacks_secrets(row["mirror"] or "") else row["mirror"]
        request = Request(row["url"], "", mirror, wat.AGENT if row["from_wat"] else None)
        try:
            request.target = normalised(row["address"] or row["url"])
        except Failure as failure:
            return failure
        self._frontier.requests.append(self._under_way.pop(row["url"], request))
        return None

    def _download(self) -> Iterator[tuple[str, Row]]:
        frontier, context = self._frontier, self._spark.sparkContext
        work, used = partial(_download_hand, self._lake, self._settings), set()
        while hands := frontier.deal(context.defaultParallelism, self._settings):
            used |= {name for hand in hands for name in hand.budgets}
            # A hand is one Python object, not rows, and an RDD job starts in a fraction of a query's time.
            for hand, outcomes in context.parallelize(hands, len(hands)).map(work).collect():
                frontier.gather(hand)
                yield from outcomes
            targets = pa.table({"url": pa.array([request.target for request in frontier.requests], pa.string())})
            barred = set(appends.unforgotten(self._lake, targets)[1]["url"].to_pylist())
            yield from ((url, _failed(_LEADS_TO_FORGOTTEN)) for url in frontier.refuse(barred, _LEADS_TO_FORGOTTEN))
        self.postponed |= bool(frontier.postponed)
        self._under_way |= {request.url: request for request in frontier.postponed if request.redirects}
        frontier.end_batch(used)


def fetch_again(spark: SparkSession, lake: Lake, settings: WebSettings, wanted: pa.Table) -> list[Row]:
    """Fetch each `url` and `version` once more into this run's packs, and return its row of `downloads` uncommitted.

    The web may have changed, so a row may be a failure or name another image than before.
    """
    fetcher, rows = Fetcher(spark, lake, settings), []
    left = duckdb_views.select(lake, _AGAIN, ["sightings"], given=wanted)
    while left.num_rows:  # a host may get only a share of each batch
        batch = fetcher.fetch(left)
        rows += [{name: row.get(name) for name in DOWNLOADS.names} for row in batch]
        settled = {(row["url"], row["version"]) for row in batch}
        left = left.filter([(row["url"], row["version"]) not in settled for row in left.to_pylist()])
    return rows


def _download_hand(lake: Lake, settings: WebSettings, hand: Frontier) -> tuple[Frontier, list[tuple[str, Row]]]:
    with PackWriter(lake, ORIGINALS) as pack:
        results = Downloader(hand, settings).run()
        return hand, [(url, _failed(got) if isinstance(got, Failure) else _stored(pack, got)) for url, got in results]


def _copy_samples(lake: Lake, samples: Iterator[Row]) -> Iterator[Row]:
    with PackWriter(lake, ORIGINALS) as pack:
        for sample in samples:
            shard, offset, length = shards.place_of(sample["mirror"])
            try:
                with list_files.opened(Path(shard)) as file:
                    file.seek(offset)
                    data = file.read(min(length, MAX_BYTES + 1))
            except OSError as error:
                yield sample | _failed(
                    Failure(
                        Status.FAILED, f"cannot read its shard: {error.strerror or 'it is missing'}", transient=True
                    )
                )
            else:
                yield sample | _stored(pack, data)


def _stored(pack: PackWriter, data: bytes) -> Row:
    try:
        sniff(data[:SNIFF_BYTES], len(data))  # Content-Type is too often wrong
    except BadImage as error:
        return _failed(Failure(error.status, str(error)))
    image_id = packs.image_id(data)
    return {"status": Status.FETCHED, "transient": False, "image_id": image_id, **pack.add(image_id, data)}


def _failed(failure: Failure) -> Row:
    retry_at = failure.retry_at and datetime.fromtimestamp(failure.retry_at, UTC)
    return {"status": failure.status, "detail": failure.detail, "transient": failure.transient, "retry_at": retry_at}

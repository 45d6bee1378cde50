"""The crawl stage for the web: sources give sightings, and each sighting that is pending is downloaded."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from emotionet_crawler.failures import PRIVATE
from emotionet_crawler.settings import WebSettings
from emotionet_crawler.vocabulary import concepts
from emotionet_jobs.lake import appends, duckdb_views, locks
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.stages.crawl import folders, list_files, sightings
from emotionet_jobs.terminal.progress import say
from emotionet_schemas.errors import UserError
from emotionet_schemas.tables import CONCEPTS, DOWNLOADS

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

DEFAULT_SOURCE = "commons"
NEARLY_ALL = 0.9

# In the order of a hash, which mixes the hosts and stays the same when a run is resumed.
_PENDING = f"""
    WITH web AS (SELECT * FROM sightings WHERE source <> '{folders.SOURCE}'),
    tried AS (
        SELECT url, version,
            bool_and(transient) AND max(attempt) < $attempts AND max(fetched_at) < $started
                AND coalesce(epoch(max(retry_at)) < epoch(now()) + $max_wait, true)
                AND ($private OR NOT starts_with(arg_max(detail, attempt), $refusal)) AS again
        FROM downloads SEMI JOIN web USING (url, version) GROUP BY ALL
    )
    SELECT url, version, min(crawl_id) AS crawl_id, max(mirror) AS mirror, max(screened) AS screened,
        bool_or(source = '{sightings.WAT}') AS from_wat, bool_and(tried.url IS NULL) AS first, min(address) AS address
    FROM web LEFT JOIN tried USING (url, version) LEFT JOIN secrets USING (url)
    WHERE tried.url IS NULL OR again
    GROUP BY url, version ORDER BY md5(url), version
"""
_CAUSES = f"""
    WITH asked AS (SELECT url, version FROM sightings WHERE source <> '{folders.SOURCE}' AND screened IS NULL)
    SELECT detail, count(*) AS n FROM (
        SELECT arg_max_null(detail, attempt) AS detail
        FROM downloads SEMI JOIN given USING (crawl_id) SEMI JOIN asked USING (url, version)
        WHERE status <> 'forgotten' GROUP BY url, version
    ) GROUP BY detail
"""


class WebCrawl:
    """One run's work on the web. Making it checks the user's words, before Spark or the lake is touched."""

    def __init__(self, inputs: Sequence[Path], settings: WebSettings) -> None:
        self._settings, self._started = settings, datetime.now(UTC)
        lists = [path for path in inputs if list_files.is_list(path)]
        self.other_inputs = [path for path in inputs if path not in lists]
        self._files = [file for path in lists for file in list_files.files_of(path)]
        self._concepts = concepts.expand(settings.concepts, settings.sexual_concepts)
        self._apis = []
        if settings.sources and not settings.concepts:
            raise UserError("a source needs something to search for: give --concept, or --concept feeling for all")
        if settings.sources or (settings.concepts and not lists):
            from emotionet_crawler.sources.paging import api_of

            self._apis = [api_of(source, settings) for source in settings.sources or [DEFAULT_SOURCE]]
        self._troubles: list[str] = []
        self._causes: Counter[str | None] = Counter()  # of first attempts; None counts the images that came

    def run(self, spark: "SparkSession", lake: Lake, crawl_id: str, batch_size: int) -> Iterator[int]:
        """Discover, then download all that is pending. Yield the size of each batch once it is committed."""
        if not (self._files or self._apis) and next(self._pending(lake, 1), None) is None:
            return
        # Other runs on this lake are kept off the web, or each would spend every host's budget.
        with locks.held(lake, "web", "another run that is crawling into this lake"):
            try:
                self._discover(spark, lake, crawl_id)
                yield from self._fetch(spark, lake, batch_size)
            finally:
                sightings.discard_secrets(lake)

    def check(self, lake: Lake, crawl_id: str | None) -> None:
        """Raise an error if a source failed, or nearly every URL did."""
        causes = self._causes
        if not causes and (self._files or self._apis):  # a few retries that fail again do not condemn a crawl
            rows = duckdb_views.select(
                lake, _CAUSES, ["sightings", "downloads"], given=pa.table({"crawl_id": [crawl_id]})
            )
            causes = Counter({row["detail"]: row["n"] for row in rows.to_pylist()})
        failed, troubles = causes.total() - causes[None], self._troubles
        if failed and failed >= NEARLY_ALL * causes.total():
            cause, count = next((cause, count) for cause, count in causes.most_common() if cause)
            troubles = [*troubles, f"{failed:,} of {causes.total():,} URLs gave no image, {count:,} because: {cause}"]
        if troubles:
            raise UserError("; ".join(troubles))

    def _discover(self, spark: "SparkSession", lake: Lake, crawl_id: str) -> None:
        settings = self._settings
        if self._files or self._apis:
            rows = concepts.concept_rows([*concepts.feelings().values(), *self._concepts])
            appends.commit_concepts(lake, pa.Table.from_pylist(rows, CONCEPTS))
        if self._files:
            from emotionet_jobs.stages.crawl.url_lists import Selection, read_lists

            cues = concepts.keywords(settings.concepts or [concepts.ROOT], settings.sexual_concepts, for_captions=True)
            read_lists(spark, lake, self._files, Selection(cues, bool(settings.concepts), crawl_id))
        for api in self._apis:
            from emotionet_jobs.stages.crawl.searches import search

            keywords = concepts.keywords(settings.concepts, settings.sexual_concepts, for_captions=False)
            self._troubles += filter(None, [search(lake, api, keywords, settings.limit, crawl_id)])

    def _fetch(self, spark: "SparkSession", lake: Lake, batch_size: int) -> Iterator[int]:
        from emotionet_jobs.stages.crawl.downloads import Fetcher

        fetcher, fetched, settled = Fetcher(spark, lake, self._settings), 0, 0
        while True:
            for batch in self._pending(lake, batch_size):
                if not settled:
                    say("Downloading, each host at its own pace")
                rows = fetcher.fetch(batch)
                judged = (row for row in rows if row["first"] and not row["screened"] and row["status"] != "forgotten")
                self._causes.update(row.get("detail") for row in judged)
                fetched, settled = fetched + sum(row["status"] == "fetched" for row in rows), settled + len(rows)
                if committed := appends.commit_downloads(lake, pa.Table.from_pylist(rows, DOWNLOADS)):
                    say(f"Fetched {fetched:,} images from {settled:,} URLs")
                    yield committed
            if not fetcher.postponed:
                return
            fetcher.postponed = False

    def _pending(self, lake: Lake, batch_size: int) -> Iterator[pa.Table]:
        """Yield the URLs that were never tried, and those that an earlier run may have had bad luck with."""
        settings = self._settings
        parameters = {"attempts": settings.attempts, "started": self._started, "max_wait": settings.max_wait}
        parameters |= {"private": settings.allow_private_hosts, "refusal": PRIVATE}
        with duckdb_views.connect(lake, ["sightings", "downloads"]) as connection:
            connection.execute("CREATE TEMP TABLE secrets (url TEXT, address TEXT)")
            for secrets in sightings.secrets(lake):
                connection.from_arrow(secrets).insert_into("secrets")
            connection.execute(f"CREATE TEMP TABLE pending AS {_PENDING}", parameters)  # a table can spill to disk
            for batch in connection.table("pending").to_arrow_reader(batch_size):
                yield pa.Table.from_batches([batch])

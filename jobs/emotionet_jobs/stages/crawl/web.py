"""The crawl stage for the web: sources give sightings, and each sighting that is pending is downloaded."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from emotionet_crawler.settings import WebSettings
from emotionet_crawler.vocabulary import concepts
from emotionet_jobs.lake import appends, duckdb_views, locks, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.stages.crawl import folders, list_files, pending, sightings
from emotionet_jobs.terminal.progress import say
from emotionet_schemas.errors import UserError
from emotionet_schemas.statuses import Status
from emotionet_schemas.tables import CONCEPTS, DOWNLOADS

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

DEFAULT_SOURCE = "commons"
NEARLY_ALL = 0.9
_WHAT_TO_DO = "`emotionet run` with no input fetches them, and `emotionet cancel {}` drops them"

_CAUSES = f"""
    WITH asked AS (SELECT url, version FROM sightings WHERE source <> '{folders.SOURCE}' AND screened IS NULL)
    SELECT detail, count(*) AS n FROM (
        SELECT arg_max_null(detail, fetched_at) AS detail
        FROM downloads SEMI JOIN given USING (crawl_id) SEMI JOIN asked USING (url, version)
        WHERE status <> '{Status.FORGOTTEN}' GROUP BY url, version
    ) GROUP BY detail
"""


def alone_on_the_web(lake: Lake) -> AbstractContextManager[None]:
    """Keep other runs on this lake off the web, or each would spend every host's budget. Take it before any step."""
    return locks.held(lake, "web", "another run that is crawling into this lake")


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
        if not (self._files or self._apis):
            if self.other_inputs:  # only folders were asked for
                for name, count in pending.counts(lake, self._settings, self._started).items():
                    say(f"{count:,} URLs of the crawl {name} are still queued: {_WHAT_TO_DO.format(name)}")
                return
            if next(pending.batches(lake, self._settings, self._started, crawl_id, 1), None) is None:
                return
        with alone_on_the_web(lake):
            try:
                self._discover(spark, lake, crawl_id)
                yield from self._fetch(spark, lake, crawl_id, batch_size)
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

    def _fetch(self, spark: "SparkSession", lake: Lake, crawl_id: str, batch_size: int) -> Iterator[int]:
        from emotionet_jobs.stages.crawl.downloads import Fetcher

        fetcher, fetched, settled = Fetcher(spark, lake, self._settings), 0, 0
        while True:
            for batch in pending.batches(lake, self._settings, self._started, crawl_id, batch_size):
                if not settled:
                    say("Downloading, each host at its own pace")
                with runs.step(lake):
                    rows = fetcher.fetch(batch)
                    committed = appends.commit_downloads(lake, pa.Table.from_pylist(rows, DOWNLOADS))
                own = (row for row in rows if crawl_id in ("", row["crawl_id"]) and row["status"] != Status.FORGOTTEN)
                judged = (row for row in own if row["first"] and not row["screened"])
                self._causes.update(row.get("detail") for row in judged)
                fetched, settled = fetched + sum(row["status"] == Status.FETCHED for row in rows), settled + len(rows)
                if committed:
                    say(f"Fetched {fetched:,} images from {settled:,} URLs")
                    yield committed
            if not fetcher.postponed:
                return
            fetcher.postponed = False

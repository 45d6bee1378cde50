"""The crawl stage for the web: sources give sightings, and each sighting that is pending is downloaded."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from emotionet_crawler.settings import WebSettings
from emotionet_crawler.vocabulary import concepts
from emotionet_jobs.lake import appends, duckdb_views, locks, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.crawls import backlog, journal
from emotionet_jobs.lake.index import lookups
from emotionet_jobs.stages.crawl import list_files, sightings
from emotionet_jobs.terminal import progress
from emotionet_jobs.terminal.progress import say
from emotionet_schemas.errors import UserError
from emotionet_schemas.statuses import Status
from emotionet_schemas.tables import CONCEPTS

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

DEFAULT_SOURCE = "commons"
NEARLY_ALL = 0.9
FIRST_SECONDS = 5.0  # a shorter crawl is one commit
_LOCK = "web"
_WHAT_TO_DO = "`emotionet run` with no input fetches them, and `emotionet cancel {}` drops them"

_SAMPLE = 20_000  # URLs, by which a crawl that is run again is judged
_CAUSES = f"""
    WITH asked AS (FROM seen WHERE source <> '{backlog.FOLDER_SOURCE}' AND screened IS NULL)
    SELECT detail, count(*) AS n FROM (
        SELECT arg_max_null(detail, fetched_at) AS detail
        FROM tried SEMI JOIN asked USING (url, version)
        WHERE status <> '{Status.FORGOTTEN}' GROUP BY url, version
    ) GROUP BY detail
"""


def alone_on_the_web(lake: Lake) -> AbstractContextManager[None]:
    """Keep other runs on this lake off the web, or each would spend every host's budget. Take it before any step."""
    return locks.held(lake, _LOCK, "another run that is crawling into this lake")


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
        megabytes = float(f"{settings.max_megabytes:g}")  # rounded as in a failure's detail
        self._limits = backlog.Limits(settings.attempts, megabytes, settings.allow_private_hosts)
        self._troubles: list[str] = []
        self._causes: Counter[str | None] = Counter()  # of first attempts; None counts the images that came

    def run(
        self, spark: "SparkSession", lake: Lake, crawl_id: str, batch_size: Callable[[], int], is_followed: bool
    ) -> Iterator[int]:
        """Discover, then download all that is pending. Yield the size of each batch once it is committed.

        `is_followed` says that the later stages are at work meanwhile.
        """
        if not (self._files or self._apis):
            if self.other_inputs:  # only folders were asked for
                _say_queued(lake)
                return
            with runs.step(lake), backlog.current(lake, backlog.WEB, self._limits) as unsettled:
                if not unsettled.parts:
                    return
        with alone_on_the_web(lake):
            try:
                with runs.step(lake):
                    runs.commit_journals(lake)  # the run that this one waited for may have died
                self._discover(spark, lake, crawl_id)
                yield from self._fetch(spark, lake, crawl_id, batch_size, is_followed)
            finally:
                sightings.discard_secrets(lake)
                lake.storage.delete_folder(journal.queue_folder(lake.run))  # which holds secrets too

    def check(self, lake: Lake, crawl_id: str | None) -> None:
        """Raise an error if a source failed, or nearly every URL did."""
        causes = self._causes
        if not causes and (self._files or self._apis):  # a few retries that fail again do not condemn a crawl
            causes = _earlier_causes(lake, crawl_id or "")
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

    def _fetch(
        self, spark: "SparkSession", lake: Lake, crawl_id: str, batch_size: Callable[[], int], is_followed: bool
    ) -> Iterator[int]:
        from emotionet_jobs.stages.crawl import pending
        from emotionet_jobs.stages.crawl.downloads import Dealer
        from emotionet_jobs.stages.crawl.recording import Errand

        dealer, batches = Dealer(spark, is_followed), _Batches(lake, batch_size)
        while not dealer.is_done:
            with runs.step(lake), backlog.current(lake, backlog.WEB, self._limits) as unsettled:
                if not unsettled.parts:
                    break
                plan = partial(pending.plan, spark, unsettled=unsettled, crawl_id=crawl_id, started=self._started)
                total = dealer.deal(Errand(lake, self._settings, batch_size()), unsettled.pauses, plan)
            total += batches.settled + batches.waiting()
            if total and not batches.settled:
                say("Downloading, each host at its own pace")
            with progress.bar("Downloading", total) as update, closing(dealer.work()) as ticks:
                for _ in ticks:
                    while batches.is_due(waiting := batches.waiting()) and (size := batches.commit()):
                        yield size
                    update(batches.settled + waiting)
            while size := batches.commit():
                yield size
        else:
            backlog.catch_up(lake, backlog.WEB)
        self._causes = dealer.causes


class _Batches:
    """Commits a run's downloads: the first soon, and then as many as all before, up to a whole batch."""

    def __init__(self, lake: Lake, size: Callable[[], int]) -> None:
        self.settled = 0
        self._lake, self._size, self._fetched, self._started = lake, size, 0, time.monotonic()

    def waiting(self) -> int:
        return sum(entry.rows for entry in journal.entries(self._lake, [self._lake.run], "downloads"))

    def is_due(self, waiting: int) -> bool:
        is_early = time.monotonic() - self._started < FIRST_SECONDS
        return waiting >= (self._size() if is_early else min(self._size(), max(1, self.settled)))

    def commit(self) -> int:
        """Return how many rows that was."""
        with runs.step(self._lake):
            if (rows := journal.commit_batch(self._lake, self._size())) is None:
                return 0
        self.settled, self._fetched = self.settled + len(rows), self._fetched + len(rows) - rows["image_id"].null_count
        say(f"Fetched {self._fetched:,} images from {self.settled:,} URLs")
        return max(1, len(rows))


def _say_queued(lake: Lake) -> None:
    if not locks.is_claimed(lake, _LOCK):  # or else another run is fetching them
        with runs.step(lake), backlog.current(lake, backlog.WEB) as unsettled:
            queued = sum((Counter(part.queued) for part in unsettled.parts), Counter[str]())
        for name, count in sorted(queued.items()):
            say(f"{count:,} URLs of the crawl {name} are still queued: {_WHAT_TO_DO.format(name)}")


def _earlier_causes(lake: Lake, crawl_id: str) -> Counter[str | None]:
    """Return what became of a crawl's URLs in the end, or of the first of a large crawl's."""
    urls: list[str] = []
    for number in lookups.commits(lake, "downloads", "crawl_id", pa.array([crawl_id])):
        rows = lake.read(lake.file("downloads", number), ["url", "crawl_id"])
        is_own = pc.equal(rows["crawl_id"], crawl_id)
        # A commit has its largest files first and its failures last, so it is taken whole.
        if len(urls := urls + rows.filter(is_own)["url"].to_pylist()) >= _SAMPLE:
            break
    tried = lookups.rows(lake, "downloads", "url", urls, ["url", "version", "status", "detail", "fetched_at"])
    seen = lookups.rows(lake, "sightings", "url", urls, ["url", "version", "source", "screened"])
    found = duckdb_views.select(lake, _CAUSES, [], tried=tried, seen=seen)
    return Counter({row["detail"]: row["n"] for row in found.to_pylist()})

"""The stages in order. Each takes the batches upstream that it has no file for, so a rerun is a resume."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from pyspark.sql import SparkSession

from emotionet_jobs.cluster import session
from emotionet_jobs.lake import forgetting, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.stages.annotate import Annotator
from emotionet_jobs.stages.dedup import dedup_batch
from emotionet_jobs.stages.filter import examine, filter_batch

IMAGES_A_CORE = 2500  # a batch, which is what a crash can cost, then takes well under a minute
MOST_IMAGES_A_BATCH = 100_000  # the driver holds a thin row for each


@dataclass(frozen=True)
class Pipeline:
    spark: SparkSession
    lake: Lake

    @property
    def batch_size(self) -> int:
        return min(MOST_IMAGES_A_BATCH, IMAGES_A_CORE * self.spark.sparkContext.defaultParallelism)

    def filter(self, detector: str) -> None:
        for number in self._awaiting("images", "downloads"):
            filter_batch(self.spark, self.lake, number, partial(examine, detector=detector))

    def dedup(self) -> None:
        for number in self._awaiting("duplicates", "images"):
            dedup_batch(self.spark, self.lake, number)

    def catch_up(self, detector: str, annotator: Annotator) -> None:
        """Take all that is downloaded through the other stages."""
        self.filter(detector)
        self.dedup()
        annotator.catch_up()

    def _awaiting(self, table: str, upstream: str) -> Iterator[int]:
        # Asked anew each time, as another run may have gone ahead.
        while (number := len(self.lake.numbers(table))) < len(self.lake.numbers(upstream)):
            yield number


@contextmanager
def opened(lake: Lake, master: str | None) -> Iterator[Pipeline]:
    """Yield a pipeline that may write to the lake."""
    with runs.writing(lake) as lake:
        forgetting.forget(lake)  # one may have been interrupted
        yield Pipeline(session.start(master), lake)
        forgetting.forget(lake)  # one may have come while this run held rows that it covers

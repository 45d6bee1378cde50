"""What the stages of one command share: the lake, Spark, the models, and the damage that they have met."""

import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from emotionet_jobs.cluster import session, tasks
from emotionet_jobs.lake import batches, duckdb_views, models
from emotionet_jobs.lake.batches import NO_ORIGINAL
from emotionet_jobs.lake.commits import REPAIR_HINT, Item, Lake, Result
from emotionet_jobs.lake.crawls import slices
from emotionet_jobs.lake.index import hash_tables, segments
from emotionet_jobs.lake.index.segments import Index
from emotionet_jobs.stages import dedup, filter
from emotionet_jobs.stages.annotate import Annotator
from emotionet_jobs.stages.overlap import Claims
from emotionet_schemas.errors import UserError

IMAGES_A_CORE = 2500  # a batch, which is what a crash can cost, then takes well under a minute
MOST_IMAGES_A_BATCH = 100_000  # the driver holds a thin row for each
_ANNOTATING_IS_QUICKER, _BATCHES_A_JOB = 5, 200
_WORTH_STARTING_SECONDS = 30
_MOST_BATCHES_A_LAKE = 500  # a search for copies costs about the same for any large batch, and grows with the lake
_MOST_UNINDEXED = 16
_UNFORGOTTEN = "SELECT value FROM given EXCEPT SELECT value FROM tombstones ORDER BY value"


@dataclass
class Job:
    """The caller of its methods is in a step, or alone in the lake."""

    lake: Lake
    master: str | None = None
    damaged: set[str] = field(default_factory=set)  # the images whose stored bytes could not be read
    _indexing: threading.Lock = field(default_factory=threading.Lock)
    _claims: dict[str, Claims] = field(default_factory=dict)
    _annotators: dict[str, Annotator] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.lake = replace(self.lake, spread=self._spread)

    def _spread(self, function: Callable[[Item], Result], items: Sequence[Item], seconds: float) -> list[Result]:
        if seconds > _WORTH_STARTING_SECONDS:
            _ = self.spark
        return tasks.spread(function, items, seconds)

    @cached_property
    def spark(self) -> SparkSession:
        """Started when first needed, which for `forget` is seldom."""
        return session.start(self.master)

    @property
    def batch_size(self) -> int:
        indexed = sum(part.rows for part in segments.cover(self.lake, hash_tables.INDEX, self.lake.count("duplicates")))
        usual = IMAGES_A_CORE * self.spark.sparkContext.defaultParallelism
        return min(MOST_IMAGES_A_BATCH, max(usual, indexed // _MOST_BATCHES_A_LAKE))

    def annotator(self, model_id: str) -> Annotator:
        return self._annotators.setdefault(model_id, Annotator(self.spark, self.lake, model_id))

    def filter_next(self, detector: str) -> bool:
        """Filter the first batch that awaits it, and return whether there was one."""
        lake = self.lake

        def one(first: int) -> range:
            return range(first, min(first + 1, lake.count("downloads")))

        with self._claims.setdefault("images", Claims()).take(partial(lake.count, "images"), one) as claim:
            for number in claim.numbers:
                rows = filter.find_faces(self.spark, lake, filter.new_content(lake, number), detector)
                self.damaged.update(rows.filter(pc.equal(rows["detail"], NO_ORIGINAL))["image_id"].to_pylist())
                claim.wait_for_turn()
                if lake.count("images") == number:
                    lake.publish("images", number, rows)
        return bool(claim.numbers)

    def dedup_next(self) -> bool:
        """Deduplicate the first batch that awaits it, and return whether there was one."""
        if (number := self.lake.count("duplicates")) >= self.lake.count("images"):
            return False
        self.lake.publish("duplicates", number, self.duplicates_in(number))
        return True

    def duplicates_in(self, number: int) -> pa.Table:
        """Return a batch's rows of `duplicates`. Earlier batches are indexed first, if many are not."""
        lake, index = self.lake, hash_tables.INDEX
        while sum(not segment.name for segment in segments.cover(lake, index, number)) > _MOST_UNINDEXED:
            if not self.refresh([index], number):
                break
        return dedup.find_duplicates(self.spark, lake, number, self.damaged)

    def refresh(self, indexes: Sequence[Index], stop: int = sys.maxsize) -> bool:
        """Call `segments.refresh`, in one thread at a time so that no segment is written twice."""
        with self._indexing:
            return segments.refresh(self.lake, indexes, stop)

    def annotate_next(self) -> bool:
        """Annotate the first batches that await the chosen model, and return whether there were any."""
        lake = self.lake
        if (model_id := models.chosen(lake)) is None:
            models.choose(lake)
            return True
        count = partial(lake.count, "annotations", model_id)
        with self._claims.setdefault(model_id, Claims()).take(count, self._batches_to_annotate) as claim:
            if not claim.numbers:
                return False
            faces = [batches.kept_faces(lake, number) for number in claim.numbers]
            rows = self.annotator(model_id).annotate_each(faces, self.damaged)
            claim.wait_for_turn()
            with models.while_chosen(lake, model_id) as is_chosen:
                for number, some in zip(claim.numbers, rows, strict=True):
                    if is_chosen and count() == number:
                        lake.publish("annotations", number, some, model_id)
        return True

    def _batches_to_annotate(self, first: int) -> range:
        """Small batches share a job."""
        lake = self.lake
        numbers = range(first, min(first + _BATCHES_A_JOB, lake.count("duplicates")))
        if len(numbers) <= 1:
            return numbers
        sizes = ((number, lake.row_count(lake.file("images", number))) for number in numbers)
        most = min(MOST_IMAGES_A_BATCH, _ANNOTATING_IS_QUICKER * self.batch_size)
        return numbers[: len(next(slices.grouped(sizes, most)))]

    def check_damage(self) -> None:
        """Raise an error if some work was left undone because of damage."""
        if not self.damaged:
            return
        given = pa.table({"value": list(self.damaged)})
        if images := duckdb_views.select(self.lake, _UNFORGOTTEN, ["tombstones"], given=given)["value"].to_pylist():
            which = f"image {images[0]}" + (f" and {len(images) - 1:,} more" if len(images) > 1 else "")
            raise UserError(f"the stored bytes of {which} are damaged or gone. All else is done. {REPAIR_HINT}")

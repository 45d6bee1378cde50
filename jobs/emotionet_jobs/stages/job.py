"""What the stages of one command share: the lake, Spark, the models, and the damage that they have met."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import pyarrow as pa
from pyspark.sql import SparkSession

from emotionet_jobs.cluster import session, tasks
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.batches import NO_ORIGINAL
from emotionet_jobs.lake.commits import REPAIR_HINT, Lake
from emotionet_jobs.stages import dedup, filter
from emotionet_jobs.stages.annotate import Annotator
from emotionet_schemas.errors import UserError

_UNFORGOTTEN = "SELECT value FROM given EXCEPT SELECT value FROM tombstones ORDER BY value"


@dataclass
class Job:
    """Its methods take no lock: the caller is in a step, or alone in the lake."""

    lake: Lake
    master: str | None = None
    damaged: set[str] = field(default_factory=set)  # the images whose stored bytes could not be read
    _annotators: dict[str, Annotator] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.lake = replace(self.lake, spread=tasks.spread)

    @cached_property
    def spark(self) -> SparkSession:
        """Started when first needed, which for `forget` is seldom."""
        return session.start(self.master)

    def annotator(self, model_id: str) -> Annotator:
        return self._annotators.setdefault(model_id, Annotator(self.spark, self.lake, model_id))

    def filter_next(self, detector: str) -> bool:
        """Filter the first batch that awaits it, and return whether there was one."""
        if (number := self.awaiting("images", "downloads")) is None:
            return False
        rows = self.find_faces(filter.new_content(self.lake, number), detector)
        self.lake.publish("images", number, rows)
        return True

    def dedup_next(self) -> bool:
        """Deduplicate the first batch that awaits it, and return whether there was one."""
        if (number := self.awaiting("duplicates", "images")) is None:
            return False
        self.lake.publish("duplicates", number, dedup.find_duplicates(self.spark, self.lake, number, self.damaged))
        return True

    def find_faces(self, originals: pa.Table, detector: str) -> pa.Table:
        rows = filter.find_faces(self.spark, self.lake, originals, detector)
        details = zip(rows["image_id"].to_pylist(), rows["detail"].to_pylist(), strict=True)
        self.damaged.update(image for image, detail in details if detail == NO_ORIGINAL)
        return rows

    def awaiting(self, table: str, upstream: str, model_id: str | None = None) -> int | None:
        """Return the first batch that a table has no file for. Ask anew each time, as another run may go ahead."""
        number = len(self.lake.numbers(table, model_id))
        return number if number < len(self.lake.numbers(upstream)) else None

    def check_damage(self) -> None:
        """Raise an error if some work was left undone because of damage."""
        if not self.damaged:
            return
        given = pa.table({"value": list(self.damaged)})
        if images := duckdb_views.select(self.lake, _UNFORGOTTEN, ["tombstones"], given=given)["value"].to_pylist():
            which = f"image {images[0]}" + (f" and {len(images) - 1:,} more" if len(images) > 1 else "")
            raise UserError(f"the stored bytes of {which} are damaged or gone. All else is done. {REPAIR_HINT}")

"""The stages in order. Each takes the batches upstream that it has no file for, so a rerun is a resume."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial

from emotionet_jobs.lake import batches, chores, models, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.index import lookups, segments
from emotionet_jobs.lake.upkeep import forgetting, tombstones
from emotionet_jobs.stages import rebuild
from emotionet_jobs.stages.job import Job
from emotionet_jobs.stages.videos import VideoStage

IMAGES_A_CORE = 2500  # a batch, which is what a crash can cost, then takes well under a minute
MOST_IMAGES_A_BATCH = 100_000  # the driver holds a thin row for each
INDEXES = [*lookups.INDEXES.values()]


class Pipeline(Job):
    """Takes a lake through the stages, a step for each batch, beside any other runs."""

    @property
    def batch_size(self) -> int:
        return min(MOST_IMAGES_A_BATCH, IMAGES_A_CORE * self.spark.sparkContext.defaultParallelism)

    def filter(self, detector: str) -> None:
        self._in_steps(partial(self.filter_next, detector))

    def dedup(self) -> None:
        self._in_steps(self.dedup_next)

    def annotate(self) -> None:
        """Annotate with the chosen model, whichever that is at each batch, and then let the views show it."""
        self._in_steps(self._annotate_next)

    def index(self) -> None:
        self._in_steps(partial(segments.refresh, self.lake, INDEXES))

    def catch_up(self, detector: str) -> None:
        """Take all that is downloaded through the other stages."""
        self.filter(detector)
        self.dedup()
        self.annotate()

    def finish_chores(self) -> None:
        """Finish any `forget` or rebuilding that has begun, in this run or another."""
        if chores.pending(self.lake):
            with runs.alone(self.lake):
                rebuild.finish(self)
                if chores.SWEEP in chores.pending(self.lake):
                    self._sweep()

    @cached_property
    def _videos(self) -> VideoStage:
        return VideoStage(self.lake)

    def _sweep(self) -> None:
        lake = self.lake
        tombstones.extend(lake)
        # A near copy is known only by comparing it with the image, so that must be done before the image is erased.
        behind = len(lake.numbers("duplicates")) < len(lake.numbers("downloads"))
        if behind and forgetting.may_have_copies(lake):
            while self.filter_next(models.detector(lake)) | self.dedup_next():
                pass
            tombstones.extend(lake)
        forgetting.sweep(lake)
        chores.finish(lake, chores.SWEEP)

    def _in_steps(self, advance: Callable[[], bool]) -> None:
        while True:
            self.finish_chores()
            with runs.step(self.lake):
                if not chores.pending(self.lake) and not advance():
                    return

    def _annotate_next(self) -> bool:
        lake = self.lake
        if (model_id := models.chosen(lake)) is None:
            models.choose(lake)
            return True
        number = self.awaiting("annotations", "duplicates", model_id)
        # The views switch to a model once it has coded the videos too. A lake's first need not wait for that.
        if number is None and models.shown(lake) and (videos := self._videos.awaiting(model_id)):
            self._videos.advance(self.annotator(model_id), videos)
            return True
        if number is None and models.shown(lake) == model_id:
            return False
        annotator = self.annotator(model_id)
        rows = None if number is None else annotator.annotate(batches.kept_faces(lake, number), self.damaged)
        with models.while_chosen(lake, model_id) as chosen:
            if chosen and number is not None:
                lake.publish("annotations", number, rows, model_id)
            elif chosen:
                models.show(lake, model_id, list(annotator.model.aus))
        return True


@contextmanager
def opened(lake: Lake, master: str | None = None) -> Iterator[Pipeline]:
    """Yield a pipeline that may write to the lake."""
    with runs.writing(lake) as lake:
        pipeline = Pipeline(lake, master)
        pipeline.finish_chores()
        yield pipeline
        pipeline.index()

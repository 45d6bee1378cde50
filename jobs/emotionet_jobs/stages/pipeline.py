"""The stages in order. Each takes the batches upstream that it has no file for, so a rerun is a resume."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial

from emotionet_jobs.lake import chores, models, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.index import hash_tables, lookups
from emotionet_jobs.lake.tallies import keeping
from emotionet_jobs.lake.upkeep import forgetting, tombstones
from emotionet_jobs.stages import rebuild
from emotionet_jobs.stages.job import Job
from emotionet_jobs.stages.overlap import Lane, Overlap
from emotionet_jobs.stages.videos import VideoStage

_BATCHES_AHEAD = 3  # of the filter, so that originals are still in the cache when it reads them
INDEXES = [*lookups.INDEXES.values(), hash_tables.INDEX]


class Pipeline(Job):
    """Takes a lake through the stages, a step for each batch, beside any other runs."""

    is_followed = False  # whether the later stages are following a crawl
    _indexed: tuple[int, ...] = ()  # how many commits each index's table had when none was due
    _tallied = 0  # likewise of `annotations`, for the tallies

    def run(self, crawl: Iterable[object], detector: str) -> None:
        """Take each batch that a crawl commits, and all that is downloaded already, through the other stages."""
        self.is_followed = True

        def has_room() -> bool:
            return self.lake.count("downloads") - self.lake.count("images") < _BATCHES_AHEAD

        later = [self._lane("dedup", self.dedup_next), *self._annotating(), Lane("tally", self._tally_next, polls=True)]
        self._overlap([self._filtering(detector), *later], crawl, has_room)
        self._finish_annotating()

    def crawl(self, crawl: Iterable[object]) -> None:
        self._overlap([], crawl)

    def filter(self, detector: str) -> None:
        self._overlap([self._filtering(detector)])

    def dedup(self) -> None:
        self._overlap([self._lane("dedup", self.dedup_next)])

    def annotate(self) -> None:
        """Annotate with the chosen model, whichever that is at each batch, and then let the views show it."""
        self._overlap(self._annotating())
        self._finish_annotating()

    def index(self) -> None:
        """Bring what is derived up to date, so that the next run finds nothing to do."""
        while self._step(partial(self.refresh, INDEXES)):
            pass
        self._step(partial(keeping.refresh, self.lake))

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
        behind = lake.count("duplicates") < lake.count("downloads")
        if behind and forgetting.may_have_copies(lake):
            while self.filter_next(models.detector(lake)) | self.dedup_next():
                pass
            tombstones.extend(lake)
        forgetting.sweep(lake)
        chores.finish(lake, chores.SWEEP)

    def _overlap(
        self, lanes: list[Lane], crawl: Iterable[object] = (), has_room: Callable[[], bool] = lambda: True
    ) -> None:
        Overlap([*lanes, Lane("index", self._index_next, polls=True)]).follow(crawl, has_room)

    def _lane(self, name: str, advance: Callable[[], bool], threads: int = 1) -> Lane:
        return Lane(name, partial(self._step, advance), threads)

    def _filtering(self, detector: str) -> Lane:
        # With two batches under way, the tasks of one fill the slots that the last tasks of the other leave.
        return self._lane("filter", partial(self.filter_next, detector), threads=2)

    def _annotating(self) -> list[Lane]:
        return [self._lane("annotate", self.annotate_next, threads=2), self._lane("videos", self._show_next)]

    def _finish_annotating(self) -> None:
        """Another run may have chosen a new model after the lanes ended."""
        while self._step(lambda: self.annotate_next() or self._show_next()):
            pass

    def _step(self, advance: Callable[[], bool]) -> bool:
        while True:
            self.finish_chores()
            with runs.step(self.lake):
                if not chores.pending(self.lake):
                    return advance()

    def _index_next(self) -> bool:
        counts = tuple(self.lake.count(index.table) for index in INDEXES)
        if counts != self._indexed and self._step(partial(self.refresh, INDEXES)):
            return True
        self._indexed = counts
        return False

    def _tally_next(self) -> bool:
        count = self.lake.count("annotations", models.shown(self.lake))
        if count != self._tallied and self._step(partial(keeping.advance, self.lake)):
            return True
        self._tallied = count
        return False

    def _show_next(self) -> bool:
        """Code some videos, or let the views show the chosen model, once that has annotated all photos."""
        lake = self.lake
        model_id, shown = models.chosen(lake), models.shown(lake)
        if model_id is None or lake.count("annotations", model_id) < lake.count("duplicates"):
            return False
        # The views switch to a model once it has coded the videos too. A lake's first need not wait for that.
        if shown and (videos := self._videos.awaiting(model_id)):
            self._videos.advance(self.annotator(model_id), videos)
            return True
        if shown == model_id:
            return False
        aus = list(self.annotator(model_id).model.aus)
        with models.while_chosen(lake, model_id) as is_chosen:
            if is_chosen:
                models.show(lake, model_id, aus)
        return True


@contextmanager
def opened(lake: Lake, master: str | None = None, choose: Callable[[Lake], None] | None = None) -> Iterator[Pipeline]:
    """Yield a pipeline that may write to the lake."""
    with runs.writing(lake, choose) as lake:
        pipeline = Pipeline(lake, master)
        pipeline.finish_chores()
        yield pipeline
        pipeline.index()

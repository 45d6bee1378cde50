"""One command's crawl: its inputs and name, and the order in which folders and the web are read."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from emotionet_crawler.settings import WebSettings
from emotionet_jobs.inputs.buckets import located
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.stages.crawl import folder_sightings, folders
from emotionet_jobs.stages.crawl.list_files import name_of
from emotionet_jobs.stages.crawl.study_rows import StudyRows
from emotionet_jobs.stages.crawl.web import WebCrawl
from emotionet_jobs.stages.pipeline import Pipeline
from emotionet_schemas.errors import UserError


class Crawl:
    """Making it checks the user's words, before Spark or the lake is touched. With nothing to crawl it has no name."""

    def __init__(
        self,
        inputs: Sequence[Path],
        settings: WebSettings,
        name: str | None = None,
        batch_size: int | None = None,
        study: Path | None = None,
        fps: float | None = None,
        baseline: str | None = None,
    ) -> None:
        inputs, study = [*map(located, inputs)], study and located(study)
        self.settings, self.name = settings, _crawl_id(name, inputs, settings.concepts)
        self._web, self._batch_size = WebCrawl(inputs, settings), batch_size
        self._study = StudyRows(self._web.other_inputs, study, fps, baseline)

    def lake(self, location: str) -> Lake:
        """Open the lake, or make it if there is something to put in it."""
        return Lake.open(location, create=self.name is not None)

    def run(self, stages: Pipeline) -> Iterator[int]:
        """Fetch all that is pending, and yield the size of each batch once it is committed."""

        def batch_size() -> int:
            return self._batch_size or stages.batch_size

        spark = stages.spark  # first, so that it can share the listing
        folder_sightings.discover(stages.lake, [*self._web.other_inputs, *self._study.photos], self.name or "")
        self._study.commit(stages.lake)
        yield from folders.read_pending(spark, stages.lake, batch_size)
        yield from self._web.run(spark, stages.lake, self.name or "", batch_size, stages.is_followed)

    def check(self, lake: Lake) -> None:
        """Raise an error if a source failed, or nearly every URL did."""
        self._web.check(lake, self.name)


def _crawl_id(name: str | None, inputs: Sequence[Path], words: Sequence[str] = ()) -> str | None:
    """Name a crawl for what it covers, so that running the same command again continues the same crawl."""
    for path in inputs:
        try:
            if not path.exists():
                raise UserError(f"{name_of(path)} does not exist")
        except OSError as error:
            raise UserError(f"cannot read {name_of(path)}: {error.strerror}") from None
    if not inputs and not words:
        return None
    paths = [path.resolve() for path in inputs]
    digest = hashlib.sha256(ascii((sorted(words), sorted(map(str, paths)))).encode()).hexdigest()[:6]
    label = re.sub(r"[^a-z0-9]+", "-", (words[0] if words else paths[0].stem).lower()).strip("-")[:30]
    return name or f"{label or 'crawl'}-{digest}"

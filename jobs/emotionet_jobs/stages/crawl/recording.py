"""How a task of a crawl records what became of its URLs: bytes into packs, and then rows into the run's journal."""

import time
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

import pyarrow as pa

from emotionet_crawler import urls
from emotionet_crawler.download.frontier import Request
from emotionet_crawler.failures import Failure
from emotionet_crawler.settings import WebSettings
from emotionet_jobs.cluster.tasks import Row
from emotionet_jobs.lake import packs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.crawls import journal
from emotionet_jobs.lake.packs import ORIGINALS, PackWriter
from emotionet_schemas.statuses import Status
from emotionet_schemas.tables import DOWNLOADS
from emotionet_udf.imaging.decoding import SNIFF_BYTES, BadImage, sniff

FIRST_TRY = 0  # the rank of a URL that the run's own crawl asks for, and nobody has tried
Causes = Counter[str | None]  # why first tries gave no image; None counts the images that came
_ENTRIES_A_BATCH = 4
_ENTRIES_A_SECOND, _ENTRY_SECONDS = 8, (5.0, 30.0)  # of all tasks together, as the driver reads each


@dataclass(frozen=True)
class Errand:
    """What all the tasks of a crawl are told."""

    lake: Lake
    settings: WebSettings
    batch_size: int = journal.MOST_ROWS
    buckets: int = 1
    label: str | None = None  # of the journal's entries, when the run is alone in the lake and commits none

    @property
    def entry_seconds(self) -> float:
        """The most work that a crash can cost."""
        least, most = _ENTRY_SECONDS
        return min(most, max(least, self.buckets / _ENTRIES_A_SECOND))


class Recorder:
    def __init__(self, errand: Errand) -> None:
        self.causes: Causes = Counter()
        self._errand, self._since = errand, time.monotonic()
        self._pack = PackWriter(errand.lake, ORIGINALS)
        self._rows: list[Row] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self._flush()
        self._pack.close()

    def add(self, request: Request, got: bytes | Failure, version: str = "") -> None:
        outcome = _failed(got) if isinstance(got, Failure) else self._stored(got)
        if request.rank == FIRST_TRY:
            self.causes[outcome.get("detail")] += 1
        about = {"url": request.url, "version": version, "host": urls.host_of(request.url)}
        self._rows.append(about | outcome | {"crawl_id": request.crawl_id, "fetched_at": datetime.now(UTC)})
        if len(self._rows) >= self._errand.batch_size // _ENTRIES_A_BATCH:
            self._flush()

    def flush_if_due(self) -> None:
        if time.monotonic() - self._since > self._errand.entry_seconds:
            self._flush()

    def _flush(self) -> None:
        lake = self._errand.lake
        self._pack.close()
        journal.add(lake, "downloads", pa.Table.from_pylist(self._rows, DOWNLOADS), self._errand.label)
        self._pack, self._rows, self._since = PackWriter(lake, ORIGINALS), [], time.monotonic()

    def _stored(self, data: bytes) -> Row:
        try:
            sniff(data[:SNIFF_BYTES], len(data))  # Content-Type is too often wrong
        except BadImage as error:
            return _failed(Failure(error.status, str(error)))
        image_id = packs.image_id(data)
        return {"status": Status.FETCHED, "transient": False, "image_id": image_id, **self._pack.add(image_id, data)}


def _failed(failure: Failure) -> Row:
    retry_at = failure.retry_at and datetime.fromtimestamp(failure.retry_at, UTC)
    return {"status": failure.status, "detail": failure.detail, "transient": failure.transient, "retry_at": retry_at}

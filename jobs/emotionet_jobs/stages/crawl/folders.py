"""The crawl stage for local files: list them, then hash each and copy it into the lake."""

import itertools
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from emotionet_crawler.vocabulary import concepts
from emotionet_jobs.cluster import tasks
from emotionet_jobs.cluster.tasks import Row
from emotionet_jobs.inputs import study, walking
from emotionet_jobs.lake import appends, duckdb_views, packs, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import ORIGINALS, PackWriter
from emotionet_schemas.statuses import Status
from emotionet_schemas.tables import CONCEPTS, DOWNLOADS, SIGHTINGS, conformed
from emotionet_udf.imaging.containers import HEAD_BYTES, is_video_else_image
from emotionet_udf.imaging.decoding import BadImage

SOURCE = "folder"
_SIGHTINGS_A_COMMIT = 100_000
_FILES_A_TASK = 1000
_BYTES_A_CORE = 4 << 30  # in a batch, so that a crash while videos are copied costs little

# Larger files come first, so that the best of several copies is the one that is kept.
_UNREAD = f"""
    SELECT s.url, s.version, min(s.crawl_id) AS crawl_id, arg_max(d.detail, d.attempt) AS last_detail,
        coalesce(max(s.size), 0) AS size
    FROM sightings s LEFT JOIN (SELECT *, {appends.IS_FINAL} AS final FROM downloads) d
        ON d.url = s.url AND d.version = s.version
    WHERE s.source = '{SOURCE}'
    GROUP BY s.url, s.version HAVING NOT coalesce(bool_or(final), false)
    ORDER BY max(s.size) DESC, s.url, s.version
"""


def discover(lake: Lake, inputs: Sequence[Path], crawl_id: str) -> None:
    """Record a sighting of every file in these folders and images."""
    rows = (row | {"crawl_id": crawl_id} for path in inputs for row in _sightings(path))
    while chunk := list(itertools.islice(rows, _SIGHTINGS_A_COMMIT)):
        appends.commit_concepts(lake, pa.Table.from_pylist(concepts.concept_rows(), CONCEPTS))
        with runs.step(lake):
            appends.commit_sightings(lake, pa.Table.from_pylist(chunk, SIGHTINGS))


def read_pending(spark: SparkSession, lake: Lake, batch_size: int) -> Iterator[int]:
    """Read the files that are not settled yet, and yield the size of each batch once it is committed."""
    with duckdb_views.connect(lake, ["sightings", "downloads"]) as connection:
        most_bytes = _BYTES_A_CORE * spark.sparkContext.defaultParallelism
        for batch in _bounded(connection.sql(_UNREAD).to_arrow_reader(batch_size), most_bytes):
            with runs.step(lake):
                files, barred = appends.unforgotten(lake, pa.Table.from_batches([batch]))
                rows = read(spark, lake, files)
                # A file that fails as it did last time adds nothing to the record.
                pairs = zip(rows["detail"].to_pylist(), files["last_detail"].to_pylist(), strict=True)
                news = rows.filter(pa.array([now is None or now != before for now, before in pairs], pa.bool_()))
                both = [news.cast(DOWNLOADS), conformed(barred, DOWNLOADS)]
                committed = appends.commit_downloads(lake, pa.concat_tables(both))
            yield committed


def _bounded(batches: Iterator[pa.RecordBatch], most_bytes: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        before = np.cumsum(sizes := batch["size"].to_numpy()) - sizes
        starts = np.unique(before // most_bytes, return_index=True)[1].tolist()
        yield from (batch[start:stop] for start, stop in itertools.pairwise([*starts, len(batch)]))


def read(spark: SparkSession, lake: Lake, files: pa.Table) -> pa.Table:
    """Copy the files at these URLs into packs, and return their rows of `downloads`."""
    return tasks.apply(spark, files, partial(_read, lake), DOWNLOADS, "Reading files", _FILES_A_TASK)


def _read(lake: Lake, files: Iterator[Row]) -> Iterator[Row]:
    with PackWriter(lake, ORIGINALS) as pack:
        for file in files:
            yield file | {"transient": False, "fetched_at": datetime.now(UTC)} | _copy(file["url"], pack)


def _copy(url: str, pack: PackWriter) -> Row:
    """Store a photo or a video. Any other file is never copied into the lake."""
    with ExitStack() as opened:
        try:
            stream = opened.enter_context(walking.path_of(url).open("rb"))
            is_video = is_video_else_image(stream.peek(HEAD_BYTES), os.fstat(stream.fileno()).st_size)
            data = b"" if is_video else stream.read()
        except BadImage as error:
            return {"status": error.status, "detail": str(error)}
        except OSError as error:
            return {"status": Status.FAILED, "detail": f"cannot read the file: {error.strerror}", "transient": True}
        if not is_video:
            return {
                "status": Status.FETCHED,
                "image_id": (image_id := packs.image_id(data)),
                **pack.add(image_id, data),
            }
        try:
            image_id, pointer = pack.add_file(stream)
        except packs.Unreadable as error:
            return {"status": Status.FAILED, "detail": f"cannot read the file: {error}", "transient": True}
        return {"status": Status.FETCHED, "image_id": image_id, **pointer}


def _sightings(given: Path) -> Iterator[Row]:
    given, now = walking.resolved(given), datetime.now(UTC)
    root = given if given.is_dir() else given.parent
    for path in itertools.filterfalse(study.is_study, walking.files_of(given)):
        try:
            info = path.stat()
            size, version = info.st_size, walking.version_of(info)
            if not stat.S_ISREG(info.st_mode):
                continue  # reading a pipe or a device may never end
        except OSError:
            size, version = 0, ""  # reading it will record why
        row = {"url": path.as_uri(), "version": version, "source": SOURCE, "size": size, "seen_at": now}
        for keyword, concept in _words(root, path.parent):
            yield row | {"keyword": keyword, "concept": concept}


@cache
def _words(root: Path, folder: Path) -> list[tuple[str | None, str | None]]:
    """Return the (keyword, concept) pairs of a folder's files.

    Every folder from the input down that names a concept gives its keyword. Failing that, a subfolder's own name
    is the keyword.
    """
    names = [os.fsencode(name).decode(errors="replace") for name in (root.name, *folder.relative_to(root).parts)]
    keywords = [name.replace("_", " ").strip().lower() for name in names]
    pairs = [(keyword, concept) for keyword in keywords for concept in concepts.concepts_of(keyword)]
    return [*pairs] or [(keywords[-1] if folder != root else None, None)]

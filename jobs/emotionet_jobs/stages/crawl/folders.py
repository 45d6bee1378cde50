"""The crawl stage for the files of folders: hash each that is not settled, and copy it into the lake."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from emotionet_jobs.cluster import tasks
from emotionet_jobs.cluster.tasks import Row
from emotionet_jobs.inputs import walking
from emotionet_jobs.lake import appends, duckdb_views, packs, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.crawls import backlog
from emotionet_jobs.lake.packs import ORIGINALS, PackWriter
from emotionet_schemas.statuses import Status
from emotionet_schemas.tables import DOWNLOADS, conformed
from emotionet_udf.imaging.containers import HEAD_BYTES, is_video_else_image
from emotionet_udf.imaging.decoding import BadImage

_FILES_A_TASK = 1000
_ROWS_A_FETCH = 20_000
_BYTES_A_CORE = 4 << 30  # in a batch, so that a crash while videos are copied costs little

_UNREAD = """
    SELECT url, version, min(crawl_id) AS crawl_id, arg_max(detail, attempt) AS last_detail,
        coalesce(max(size), 0) AS size
    FROM part GROUP BY url, version
"""
# Larger files come first, so that the best of several copies is the one that is kept.
_IN_ORDER = "FROM unread ORDER BY size DESC, url, version"


def read_pending(spark: SparkSession, lake: Lake, batch_size: Callable[[], int]) -> Iterator[int]:
    """Read the files that are not settled yet, and yield the size of each batch once it is committed."""
    for batch in _bounded(_unread(lake), batch_size, lambda: _BYTES_A_CORE * spark.sparkContext.defaultParallelism):
        with runs.step(lake):
            files, barred = appends.unforgotten(lake, batch)
            rows = read(spark, lake, files.select(["url", "version", "crawl_id"]))
            # A file that fails as it did last time adds nothing to the record.
            news = rows.filter(pc.fill_null(pc.not_equal(rows["detail"], files["last_detail"]), True))
            committed = appends.commit_downloads(lake, pa.concat_tables([news, conformed(barred, DOWNLOADS)]))
        yield committed
    backlog.catch_up(lake, backlog.FILES)


def _unread(lake: Lake) -> Iterator[pa.RecordBatch]:
    with duckdb_views.spilling() as connection:
        connection.register("part", backlog.ROWS.empty_table()).execute(f"CREATE TEMP TABLE unread AS {_UNREAD}")
        for part in backlog.files(lake):
            connection.register("part", part).execute(f"INSERT INTO unread {_UNREAD}")
        yield from connection.sql(_IN_ORDER).to_arrow_reader(_ROWS_A_FETCH)


def _bounded(
    pieces: Iterator[pa.RecordBatch], most_rows: Callable[[], int], most_bytes: Callable[[], int]
) -> Iterator[pa.Table]:
    """Cut files into batches. The limits are asked for each, since a cluster may grow."""
    held: list[pa.RecordBatch] = []
    while True:
        count = most_rows()
        while sum(map(len, held)) < count and (piece := next(pieces, None)):
            held.append(piece)
        if not any(held):
            return
        rows = pa.Table.from_batches(held)
        count = min(count, 1 + int(np.searchsorted(np.cumsum(rows["size"].to_numpy()), most_bytes())))
        yield rows[:count]
        held = rows[count:].to_batches()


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
            size, _ = stream.seek(0, os.SEEK_END), stream.seek(0)
            is_video = is_video_else_image(stream.peek(HEAD_BYTES), size)
            data = b"" if is_video else stream.read()
        except BadImage as error:
            return {"status": error.status, "detail": str(error)}
        except OSError as error:
            return {
                "status": Status.FAILED,
                "detail": f"cannot read the file: {error.strerror or error}",
                "transient": True,
            }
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

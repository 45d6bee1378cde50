"""The crawl stage for local files: list them, then hash each and copy it into the lake."""

import itertools
import os
import stat
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from urllib.parse import unquote_to_bytes

import pyarrow as pa
from pyspark.sql import SparkSession

from emotionet_crawler.vocabulary import concepts
from emotionet_jobs.cluster import tasks
from emotionet_jobs.cluster.tasks import Row
from emotionet_jobs.lake import appends, duckdb_views, packs, runs
from emotionet_jobs.lake.commits import MARKER, Lake
from emotionet_jobs.lake.packs import ORIGINALS, PackWriter
from emotionet_jobs.terminal import progress
from emotionet_schemas.statuses import Status
from emotionet_schemas.tables import CONCEPTS, DOWNLOADS, SIGHTINGS, conformed
from emotionet_udf.imaging.decoding import SNIFF_BYTES, BadImage, sniff

SOURCE = "folder"
_SIGHTINGS_A_COMMIT = 100_000
_FILES_A_TASK = 1000
_LITTER = {".ds_store", "thumbs.db", "desktop.ini", "__macosx"}

# Larger files come first, so that the best of several copies is the one that is kept.
_UNREAD = f"""
    SELECT s.url, s.version, min(s.crawl_id) AS crawl_id, arg_max(d.detail, d.attempt) AS last_detail
    FROM sightings s LEFT JOIN downloads d ON d.url = s.url AND d.version = s.version
    WHERE s.source = '{SOURCE}'
    GROUP BY s.url, s.version HAVING bool_and(d.url IS NULL OR d.transient)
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
        for batch in connection.sql(_UNREAD).to_arrow_reader(batch_size):
            with runs.step(lake):
                files, barred = appends.unforgotten(lake, pa.Table.from_batches([batch]))
                rows = read(spark, lake, files)
                # A file that fails as it did last time adds nothing to the record.
                pairs = zip(rows["detail"].to_pylist(), files["last_detail"].to_pylist(), strict=True)
                news = rows.filter(pa.array([now is None or now != before for now, before in pairs], pa.bool_()))
                both = [news.cast(DOWNLOADS), conformed(barred, DOWNLOADS)]
                committed = appends.commit_downloads(lake, pa.concat_tables(both))
            yield committed


def read(spark: SparkSession, lake: Lake, files: pa.Table) -> pa.Table:
    """Copy the files at these URLs into packs, and return their rows of `downloads`."""
    return tasks.apply(spark, files, partial(_read, lake), DOWNLOADS, "Reading files", _FILES_A_TASK)


def _read(lake: Lake, files: Iterator[Row]) -> Iterator[Row]:
    with PackWriter(lake, ORIGINALS) as pack:
        for file in files:
            row = file | {"transient": False, "fetched_at": datetime.now(UTC)}
            try:
                with Path(os.fsdecode(unquote_to_bytes(file["url"].removeprefix("file://")))).open("rb") as stream:
                    # What is not an image is never copied into the lake.
                    sniff(stream.peek(SNIFF_BYTES), os.fstat(stream.fileno()).st_size)
                    data = stream.read()
            except BadImage as error:
                yield row | {"status": error.status, "detail": str(error)}
            except OSError as error:
                yield row | {
                    "status": Status.FAILED,
                    "detail": f"cannot read the file: {error.strerror}",
                    "transient": True,
                }
            else:
                image_id = packs.image_id(data)
                yield row | {"status": Status.FETCHED, "image_id": image_id, **pack.add(image_id, data)}


def _sightings(given: Path) -> Iterator[Row]:
    given, now = given.parent.resolve() / given.name if given.is_file() else given.resolve(), datetime.now(UTC)
    root = given if given.is_dir() else given.parent
    for path in _walk(given, set()) if given.is_dir() else [given]:
        try:
            info = path.stat()
            size, version = info.st_size, f"{info.st_size}-{info.st_mtime_ns}"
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


def _walk(folder: Path, above: set[Path]) -> Iterator[Path]:
    """Yield a folder's files. `above` holds the folders on the way here, to which a link must not lead back."""
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        progress.say(f"Skipped the folder {folder}: {error.strerror}")
        return
    if any(entry.name == MARKER for entry in entries):
        return
    above = above | {folder.resolve()}
    for entry in entries:
        if entry.name.lower() in _LITTER or entry.name.startswith("._"):
            continue
        path = folder / entry.name
        if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises where access is denied
            yield path
        elif not entry.name.startswith(".") and not any(seen.is_relative_to(path.resolve()) for seen in above):
            yield from _walk(path, above)

"""Gets back originals whose stored bytes are damaged or deleted: from an exact copy, the file, or the web."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

import pyarrow as pa

from emotionet_crawler.settings import WebSettings
from emotionet_jobs.cluster.tasks import Row
from emotionet_jobs.lake import chores, duckdb_views
from emotionet_jobs.lake.commits import Damaged, Lake
from emotionet_jobs.lake.packs import PackReader
from emotionet_jobs.stages.crawl import folders
from emotionet_jobs.stages.crawl.downloads import fetch_again
from emotionet_jobs.stages.job import Job
from emotionet_schemas.tables import DOWNLOADS, FILE_URL, POINTER

_DOWNLOADS = "FROM downloads SEMI JOIN given USING (image_id) ORDER BY url, version"


def restore(job: Job, images: Collection[str], settings: WebSettings) -> set[str]:
    """Point these images' downloads at intact bytes, and return those for which there are none.

    The run must be alone in the lake.
    """
    lake = job.lake
    given = pa.table({"image_id": pa.array(images, pa.string())})
    rows = duckdb_views.select(lake, _DOWNLOADS, ["downloads"], given=given).to_pylist()
    intact: dict[str, Row] = {}
    broken: defaultdict[str, list[Row]] = defaultdict(list)
    with PackReader(lake) as packs:
        for row in rows:
            try:
                packs.verify(row)
                intact.setdefault(row["image_id"], row)
            except Damaged:
                broken[row["image_id"]].append(row)
    for is_file in (True, False):
        lacking = [row for image, rows in broken.items() if image not in intact for row in rows]
        sources = pa.Table.from_pylist([r for r in lacking if bool(re.match(FILE_URL, r["url"])) == is_file], DOWNLOADS)
        # Only the very same bytes will do, and their hash says so.
        intact |= {row["image_id"]: row for row in _read_again(job, sources, is_file, settings) if row.get("image_id")}
    _repoint(lake, {_key(row): intact.get(image, {}) for image, rows in broken.items() for row in rows})
    return set(images) - set(intact)


def _read_again(job: Job, sources: pa.Table, is_file: bool, settings: WebSettings) -> Iterator[Row]:
    if sources.num_rows:
        chores.add(job.lake, chores.SWEEP)  # a source may now give other bytes, even forgotten ones
    if sources.num_rows and is_file:
        yield from folders.read(job.spark, job.lake, sources.select(["url", "version"])).to_pylist()
    elif sources.num_rows:
        yield from fetch_again(job.spark, job.lake, settings, sources.select(["url", "version"]))


def _key(row: Row) -> tuple[str, str, str]:
    return row["url"], row["version"], row["image_id"]


def _repoint(lake: Lake, places: dict[tuple[str, str, str], Row]) -> None:
    """Give downloads the pointers of other rows, or none for an empty one."""
    for name in lake.files("downloads") if places else ():
        if not places.keys().isdisjoint(map(_key, lake.read(name, ["url", "version", "image_id"]).to_pylist())):
            rows = lake.read(name).to_pylist()
            new = [row | {c: places.get(_key(row), row).get(c) for c in POINTER.names} for row in rows]
            if new != rows:
                lake.rewrite(name, pa.Table.from_pylist(new, DOWNLOADS))

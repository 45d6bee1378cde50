"""`emotionet forget`: commits tombstones, waits until all that they cover is erased, and says what went."""

from collections.abc import Sequence
from dataclasses import dataclass

from emotionet_jobs.lake import duckdb_views, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.upkeep import tombstones
from emotionet_jobs.lake.upkeep.tombstones import Target
from emotionet_jobs.stages.pipeline import Pipeline
from emotionet_jobs.terminal import progress
from emotionet_schemas.statuses import Status

_URLS = f"SELECT count(DISTINCT (url, version)) FROM downloads WHERE status = '{Status.FORGOTTEN}'"
_FACES = """
    SELECT count(*) - count(video), coalesce(sum(len(faces)), 0)::BIGINT, count(video)
    FROM images ANTI JOIN duplicates USING (image_id)
    WHERE image_id IN (SELECT value FROM tombstones WHERE kind = 'image')
"""


@dataclass(frozen=True)
class Forgotten:
    urls: int  # and files, copies included
    images: int  # that were kept, so without their copies
    faces: int
    videos: int
    unmatched: dict[Target, list[str]]  # each with URLs that may have been meant


def forget(lake: Lake, wanted: Sequence[Target], master: str | None = None) -> Forgotten:
    with runs.writing(lake) as lake:
        with runs.step(lake), progress.bar("Finding what to forget, and its copies", None):
            runs.commit_journals(lake)
            (before,) = _counts(lake, _URLS, "downloads")
            unmatched = tombstones.commit(lake, wanted)
            images, faces, videos = _counts(lake, _FACES, "images", "duplicates", "tombstones")
        pipeline = Pipeline(lake, master)
        pipeline.index()
    pipeline.check_damage()  # a copy may then have gone unnoticed
    return Forgotten(_counts(lake, _URLS, "downloads")[0] - before, images, faces, videos, unmatched)


def _counts(lake: Lake, query: str, *tables: str) -> list[int]:
    return [column[0].as_py() for column in duckdb_views.select(lake, query, tables).columns]

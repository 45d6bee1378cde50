"""Exports a lake's videos as OpenFace does: a CSV for each."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from emotionet_jobs.analysis import openface_files
from emotionet_jobs.analysis.query import Query
from emotionet_jobs.inputs.walking import path_of
from emotionet_jobs.lake import codings, duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.terminal import formats, progress

_LISTED = ["url", "image_id", "participant", "condition", "licence", "author", "fps", "baseline", "model_id"]
_VIDEOS = """
    FROM videos WHERE frames IS NOT NULL AND (crawl_id IN (FROM crawls) OR NOT EXISTS (FROM crawls))
    ORDER BY url, image_id
"""


def matching_videos(lake: Lake, query: Query, narrowed: bool) -> pa.Table:
    """Return the rows of `videos` that have frames. Every option but the crawl chooses among faces of photos."""
    videos = duckdb_views.select(lake, _VIDEOS, crawls=pa.table({"name": pa.array(query.crawls, pa.string())}))
    if videos.num_rows and (narrowed or query != Query(crawls=query.crawls)):
        progress.say(f"Left out {videos.num_rows:,} videos, which are exported whole: give no filter but --crawl")
        return videos.slice(0, 0)
    return videos


def export_videos(folder: Path, lake: Lake, videos: pa.Table) -> None:
    """Write a file for each under `videos`, and `videos.csv`, which lists them with the study's columns."""
    rows, aus = videos.to_pylist(), lake.latest("models")["aus"]
    paths = [path_of(row["url"]) for row in rows]
    uses = Counter(paths)  # a file that was overwritten is in the lake once for each content
    paths = [
        p.with_stem(f"{p.stem}-{row['image_id'][:8]}") if uses[p] > 1 else p for p, row in zip(paths, rows, strict=True)
    ]
    names = ["videos" / name for name in openface_files.csv_names(paths)]
    with progress.bar("Exporting videos", len(rows)) as update:
        for done, (row, name) in enumerate(zip(rows, names, strict=True), 1):
            openface_files.write(folder / name, openface_files.text_of(_frames(lake, row["coding_id"]), aus))
            update(done)
    listed = videos.select(_LISTED).add_column(
        0, "file", [[str(name).encode(errors="replace").decode() for name in names]]
    )
    openface_files.write(folder / "videos.csv", formats.formatted(listed.schema, listed.to_batches(), "csv"))


def _frames(lake: Lake, coding: str) -> Iterator[pa.Table]:
    return (pa.table(batch) for batch in lake.batches(codings.file_of("video_frames", coding)))

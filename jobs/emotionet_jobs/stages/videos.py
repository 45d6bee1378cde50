"""The video stage: cuts videos into stretches that are measured side by side, and commits each video's rows.

Rows never pass through the driver, which holds a thin row for each video that awaits coding.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from emotionet_jobs.cluster import tasks
from emotionet_jobs.cluster.tasks import Row, RowMap
from emotionet_jobs.lake import codings, duckdb_views, models
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.index import lookups
from emotionet_jobs.stages.annotate import Annotator
from emotionet_jobs.stages.video_tasks import AGAIN, RESULT, VideoTasks
from emotionet_jobs.terminal import progress
from emotionet_schemas.statuses import Status
from emotionet_schemas.tables import FILE_URL, PER_CODING, POINTER
from emotionet_schemas.views import views
from emotionet_udf.video.blocks import BLOCK_SECONDS

BLOCKS_A_STRETCH = 6  # a minute, which is what a kill can cost each core
NO_BYTES = "its original is no longer stored, and its file is gone or changed: run the file again"
_FRAMES_A_CORE = 30_000  # in one step, which then takes a few minutes
_ROUNDS = 4  # of tasks in a step
_PIXELS = 1280 * 720  # a larger frame counts for more
_LEAST_COST = 30  # frames that opening a video is worth

_POINTER = ", ".join(f"{name}: {name}" for name in POINTER.names)
_BASELINES = "SELECT DISTINCT coalesce(baseline, default_baseline) AS url FROM study"
# A video takes the latest choices that were made for any file with its bytes.
_VIDEOS = f"""
    WITH own AS (
        FROM images WHERE status = '{Status.VIDEO}'
            AND image_id NOT IN (SELECT value FROM tombstones WHERE kind = 'image')
    ),
    copies AS (FROM downloads SEMI JOIN own USING (image_id)),
    sources AS (
        SELECT image_id, list(source ORDER BY source.pack NULLS LAST, source.url) AS sources FROM (
            SELECT image_id, {{url: url, {_POINTER}}} AS source FROM copies
            UNION SELECT image_id, {{url: url, pack: NULL, pack_offset: NULL, pack_length: NULL}} FROM copies
        ) GROUP BY image_id
    ),
    asked AS (
        SELECT image_id, nullif(arg_max(fps, (sequence, url)), 0) AS fps,
            nullif(arg_max(coalesce(baseline, default_baseline), (sequence, url)), 'none') AS baseline
        FROM ({views()["current_study"]}) JOIN copies USING (url, version) GROUP BY image_id
    ),
    photos AS (
        SELECT s.url AS baseline, i.image_id AS photo_id, i.faces AS photo,
            d.url IS NULL OR (d.image_id IS NOT NULL AND i.image_id IS NULL) AS awaited
        FROM sightings s LEFT JOIN downloads d USING (url, version) LEFT JOIN images i USING (image_id)
        WHERE s.url IN (SELECT baseline FROM asked)
        QUALIFY row_number() OVER (PARTITION BY s.url ORDER BY s.seen_at DESC, d.attempt DESC) = 1
    )
    SELECT image_id, url, crawl_id, detector, width, height, video, detail, sources, fps, baseline, photo_id, photo
    FROM own LEFT JOIN sources USING (image_id) LEFT JOIN asked USING (image_id) LEFT JOIN photos USING (baseline)
    WHERE awaited IS NOT TRUE ORDER BY url, image_id
"""


@dataclass
class VideoStage:
    """Its methods take no lock but that of the choice of model: the caller is in a step."""

    lake: Lake
    _sources: dict[str, Row | None] = field(default_factory=dict)  # by image, where its bytes were found intact

    def awaiting(self, model_id: str) -> list[Row]:
        """Return the videos that the views of this model lack, and clear away stretches that none of them needs."""
        if not len(own := lookups.rows(self.lake, "images", "status", [Status.VIDEO])):
            return []
        lake, loose = self.lake, codings.stretches(self.lake)
        earlier = duckdb_views.select(lake, "FROM video_codings ORDER BY sequence", ["video_codings"]).to_pylist()
        shown = {row["image_id"]: row["coding_id"] for row in earlier if row["model_id"] == model_id}
        whole, known = codings.stored(lake), {row["coding_id"]: row for row in earlier}
        videos = []
        for row in duckdb_views.select(lake, _VIDEOS, ["study"], **_related(lake, own)).to_pylist():
            video = _described(row, model_id)
            coding = video["coding_id"]
            before = known.get(coding, {"detail": NO_BYTES, "frames": None})
            is_retried = before["detail"] == NO_BYTES and not self._lacks_bytes(video)
            if coding not in known or is_retried or (before["frames"] is not None and coding not in whole):
                videos.append(video)
            elif shown.get(video["image_id"]) != coding:
                videos.append(video | {"result": before})
        for name in loose.difference(*(video["names"] for video in videos)):
            lake.storage.delete(name)
        return videos

    def advance(self, annotator: Annotator, videos: list[Row]) -> None:
        """Do a few minutes of the work on these videos, and commit those that are then whole."""
        work, stored = VideoTasks(self.lake, annotator.broadcast, annotator.emotions), codings.stretches(self.lake)
        cores = annotator.spark.sparkContext.defaultParallelism

        def run(function: RowMap, rows: list[Row], label: str) -> Iterator[tuple[Row, Row]]:
            per_task = math.ceil(len(rows) / cores / _ROUNDS)
            orders = pa.table({"order": pa.array(map(json.dumps, rows), pa.string())})
            results = tasks.apply(annotator.spark, orders, partial(_parsing, function), RESULT, label, per_task)
            return zip(rows, results.to_pylist(), strict=True)

        done = {video["coding_id"]: video["result"] for video in videos if "result" in video}
        chosen = _next_stretches([video for video in videos if "result" not in video], stored, cores)
        unseen = {each["image_id"]: each["sources"] for each in chosen if each["image_id"] not in self._sources}
        for video, found in run(
            work.locate, [{"image_id": i, "sources": s} for i, s in unseen.items()], "Verifying videos"
        ):
            self._sources[video["image_id"]] = None if found["source"] is None else video["sources"][found["source"]]
        for each in chosen:
            if source := self._sources[each["image_id"]]:
                each["source"] = source
            else:
                done[each["coding_id"]] = {"status": Status.FAILED, "detail": NO_BYTES}
        left = sum(name not in stored for video in videos if "result" not in video for name in video["names"])
        readable = [{name: each[name] for name in _STRETCH} for each in chosen if "source" in each]
        for stretch, result in run(work.measure, readable, f"Measuring stretches of video ({left:,} to go)"):
            if result["status"]:
                done[stretch["coding_id"]] = result
            stored.add(stretch["name"])
        whole = [video for video in videos if video["coding_id"] not in done and stored.issuperset(video["names"])]
        for video, result in run(work.assemble, [{n: v[n] for n in _WHOLE} for v in whole], "Writing frames"):
            if result["status"] != AGAIN:
                done[video["coding_id"]] = result
        self._commit(
            annotator.model_id, [(video, done[video["coding_id"]]) for video in videos if video["coding_id"] in done]
        )

    def _commit(self, model_id: str, results: list[tuple[Row, Row]]) -> None:
        lake = self.lake
        with models.while_chosen(lake, model_id) as is_chosen:
            for video, result in results:
                for table in (table for table in PER_CODING if result.get(table)):
                    if is_chosen:
                        lake.storage.create(result[table], codings.file_of(table, video["coding_id"]))
                    lake.storage.delete(result[table])
            if is_chosen and results:
                rows = (video | {name: result.get(name) for name in _RESULTS} for video, result in results)
                codings.record(lake, rows)
        for video, result in results:
            if result["status"] == Status.FAILED:
                progress.say(f"Cannot code {video['url']}: {result['detail']}")

    def _lacks_bytes(self, video: Row) -> bool:
        return video["image_id"] in self._sources and self._sources[video["image_id"]] is None


_STRETCH = ("coding_id", "name", "source", "first", "stop", "cost", "fps", "detector")
_WHOLE = ("image_id", "coding_id", "names", "outline", "detector", "baseline", "photo")
_RESULTS = ("status", "detail", "frames", "tracks")


def _related(lake: Lake, videos: pa.Table) -> dict[str, pa.Table]:
    """Return what `_VIDEOS` reads of the large tables: the rows of these videos, and of photos that are baselines."""
    baselines = duckdb_views.select(lake, _BASELINES, ["study"])["url"]
    photos = lookups.rows(lake, "downloads", "url", baselines)
    photos = photos.filter(pc.invert(pc.is_in(photos["image_id"], videos["image_id"])))
    return {
        "images": pa.concat_tables([videos, lookups.rows(lake, "images", "image_id", photos["image_id"])]),
        "downloads": pa.concat_tables([photos, lookups.rows(lake, "downloads", "image_id", videos["image_id"])]),
        "sightings": lookups.rows(lake, "sightings", "url", baselines),
        "tombstones": lookups.rows(lake, "tombstones", "value", videos["image_id"]),
    }


def _parsing(function: RowMap, orders: Iterator[Row]) -> Iterator[Row]:
    return function(json.loads(row["order"]) for row in orders)


def _described(row: Row, model_id: str) -> Row:
    """Add to a row of `_VIDEOS` the id of its coding, and the files of its stretches."""
    baseline, outline = row["baseline"] or "", row["video"] | {"cut_off": row["detail"]}
    photo = [{name: face[name] for name in POINTER.names} for face in row["photo"] or ()]
    is_photo = bool(re.match(FILE_URL, baseline))
    rest = photo if is_photo else baseline
    coding = codings.coding_id(row["image_id"], model_id, row["detector"], row["fps"], rest)
    count = math.ceil(outline["seconds"] / BLOCK_SECONDS / BLOCKS_A_STRETCH - 0.05) if outline["seekable"] else 1
    firsts = [number * BLOCKS_A_STRETCH for number in range(max(count, 1))]
    spans = list(zip(firsts, [*firsts[1:], None], strict=True))
    video = row | {
        "model_id": model_id,
        "coding_id": coding,
        "detector": row["detector"].partition("/")[0],
        "seconds": outline["seconds"],
        "outline": outline | {"width": row["width"], "height": row["height"]},
        "photo": photo if is_photo else None,
        "sources": row["sources"] or [],
        "spans": spans,
        "names": [f"{codings.STRETCHES}/{coding}-{first}-{stop or 'end'}" for first, stop in spans],
    }
    if is_photo and len(photo) != 1:
        trouble = f"shows {len(photo) or 'no'} faces, and must show one" if row["photo_id"] else "is not in the lake"
        video["result"] = {"status": Status.FAILED, "detail": f"its baseline photo {trouble}"}
    return video


def _next_stretches(videos: list[Row], stored: set[str], cores: int) -> list[Row]:
    """Return one step's worth of the stretches that are not measured yet, the dearest first."""
    chosen: list[Row] = []
    budget = cores * _FRAMES_A_CORE
    for video in videos:
        outline = video["outline"]
        cost = outline["frames"] / len(video["spans"]) * max(1, outline["width"] * outline["height"] / _PIXELS)
        for (first, stop), name in zip(video["spans"], video["names"], strict=True):
            if name not in stored and (budget > 0 or len(chosen) % (cores * _ROUNDS)):
                chosen.append(video | {"name": name, "first": first, "stop": stop, "cost": cost})
                budget -= cost + _LEAST_COST
    return sorted(chosen, key=lambda stretch: -stretch["cost"])

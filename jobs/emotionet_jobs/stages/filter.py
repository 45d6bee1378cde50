"""The filter stage: decode each new image once, and keep its faces' crops and its fingerprint. Outline each video."""

from collections.abc import Callable, Iterator
from functools import partial

import cv2
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from emotionet_jobs.cluster import tasks
from emotionet_jobs.cluster.tasks import Row
from emotionet_jobs.lake.batches import NO_ORIGINAL
from emotionet_jobs.lake.commits import Damaged, Lake
from emotionet_jobs.lake.index import lookups
from emotionet_jobs.lake.packs import BLOCK, CROPS, PackReader, PackWriter
from emotionet_schemas.statuses import Status
from emotionet_schemas.tables import FACE, IMAGES, POINTER
from emotionet_udf import photos
from emotionet_udf.faces import detection
from emotionet_udf.faces.face import Face
from emotionet_udf.imaging.containers import HEAD_BYTES, container_of
from emotionet_udf.imaging.decoding import BadImage
from emotionet_udf.imaging.video import Video
from emotionet_udf.spark.isolation import SECONDS_A_ROW, Crashed, examine_guarded, guarded

_IMAGES_A_TASK = 300
_LEAST_BYTES_A_SECOND = 1 << 20  # of reading through a video, below which it counts as hung
_GENERATION = 2  # raised when the detectors find other faces, so that `--redetect` knows what is outdated
_FINDINGS = ("status", "detail", "width", "height", "fingerprint", "phash")
_MEASURES = [name for name in FACE.names if name in Face.__dataclass_fields__]

_ORIGINAL = ["image_id", "url", "crawl_id", *POINTER.names]

examine = partial(photos.examine, fingerprinted=True)


def stamp(detector: str) -> str:
    """Return what the column `detector` holds for an image that is filtered today."""
    return f"{detector}/{_GENERATION}"


def new_content(lake: Lake, number: int) -> pa.Table:
    """Return the originals that first came in one batch of `downloads`. Exact copies stop here, before any decoding."""
    filtered = min(number, lake.count("images"))
    batch = _fetched(lake, number)
    known = lookups.rows(lake, "images", "image_id", batch["image_id"], ["image_id"], filtered)
    under_way = (_fetched(lake, earlier).select(["image_id"]) for earlier in range(filtered, number))
    ids = batch["image_id"].unique()
    ids = ids.filter(pc.invert(pc.is_in(ids, pa.concat_tables([known, *under_way])["image_id"])))
    return batch.take(pc.index_in(ids, batch["image_id"]))


def _fetched(lake: Lake, number: int) -> pa.Table:
    rows = lake.read(lake.file("downloads", number), [*_ORIGINAL, "status"])
    return rows.filter(pc.equal(rows["status"], Status.FETCHED.value)).select(_ORIGINAL)


def find_faces(spark: SparkSession, lake: Lake, originals: pa.Table, detector: str) -> pa.Table:
    """Store the crops of these originals, and return their rows of `images`."""
    work = partial(_filter, lake, partial(examine, detector=detector), stamp(detector))
    return tasks.apply(spark, originals, work, IMAGES, "Finding faces", _IMAGES_A_TASK)


def prepare_worker() -> None:
    """Keep to the task's one core, and load the networks before anything forks."""
    cv2.setNumThreads(1)
    detection.load_networks()


def _filter(
    lake: Lake, look: Callable[[bytes], photos.ImageFaces], detector: str, images: Iterator[Row]
) -> Iterator[Row]:
    prepare_worker()
    with PackReader(lake) as originals, PackWriter(lake, CROPS) as crops:
        for image in images:
            row = {name: image[name] for name in ("image_id", "url", "crawl_id")} | {"detector": detector}
            try:
                if _is_video(originals, image):
                    yield row | {"faces": []} | _outline(originals, image)
                    continue
                found = examine_guarded(look, originals.read(image))
            except Damaged:
                found = photos.ImageFaces({}, Status.FAILED, NO_ORIGINAL)
            image_id = image["image_id"]
            faces = [
                {"face_id": f"{image_id}-{index}", **crops.add(f"{image_id}-{index}", face.crop.to_bytes())}
                | {name: getattr(face, name) for name in _MEASURES}
                for index, face in found.faces.items()
            ]
            row["faces"] = faces
            row |= {name: getattr(found, name) for name in _FINDINGS}
            yield {**row, **crops.add(f"{image_id}.thumbnail", found.thumbnail)} if faces else row


def _is_video(originals: PackReader, image: Row) -> bool:
    # A video has a pack of its own, so most photos need no look.
    return image["pack_offset"] == BLOCK and container_of(originals.open(image).read(HEAD_BYTES)) is not None


def _outline(originals: PackReader, image: Row) -> Row:
    def read() -> Row:
        try:
            outline = Video(originals.open(image)).outline()
        except BadImage as error:
            return {"status": error.status, "detail": str(error)}
        return vars(outline) | {"status": Status.VIDEO, "detail": outline.cut_off, "video": vars(outline)}

    originals.verify(image)
    try:
        return guarded(read, SECONDS_A_ROW + image["pack_length"] // _LEAST_BYTES_A_SECOND)
    except Crashed as error:
        return {"status": Status.FAILED, "detail": f"reading this video {error}"}

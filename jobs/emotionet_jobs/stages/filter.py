"""The filter stage: decode each new image once, and keep its faces' crops and its fingerprint."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import cv2
from pyspark.sql import SparkSession

from emotionet_jobs.cluster import tasks
from emotionet_jobs.cluster.tasks import Row
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import CROPS, PackReader, PackWriter
from emotionet_schemas.tables import FACE, IMAGES, numbered
from emotionet_udf.copies import fingerprint
from emotionet_udf.faces import detection
from emotionet_udf.faces.face import Face
from emotionet_udf.imaging.decoding import BadImage
from emotionet_udf.spark.isolation import Crashed, guarded

_IMAGES_A_TASK = 300
_MEASURES = [name for name in FACE.names if name in Face.__dataclass_fields__]

# Exact copies stop here, before any decoding.
_NEW_CONTENT = """
    SELECT image_id, url, crawl_id, pack, pack_offset, pack_length FROM batch
    WHERE status = 'fetched'
        AND image_id NOT IN (SELECT image_id FROM images WHERE image_id IN (SELECT image_id FROM batch))
    QUALIFY row_number() OVER (PARTITION BY image_id ORDER BY position) = 1
    ORDER BY position
"""


@dataclass(frozen=True)
class Findings:
    """What one look at an image gave."""

    columns: Row
    faces: list[Face] = field(default_factory=list)
    thumbnail: bytes = b""


def examine(data: bytes, detector: str) -> Findings:
    try:
        picture, faces = detection.read_faces(data, detector)
    except BadImage as error:
        return Findings({"status": error.status, "detail": str(error)})
    size = {"width": picture.width, "height": picture.height}
    if not faces:
        return Findings(size | {"status": "no_face", "detail": detection.NO_FACE})
    columns = size | {"status": "faces", "fingerprint": fingerprint.fingerprint(picture, faces)}
    return Findings(columns, faces, fingerprint.thumbnail(picture, faces))


def filter_batch(spark: SparkSession, lake: Lake, number: int, look: Callable[[bytes], Findings]) -> None:
    """Publish the `images` of one batch of `downloads`. All earlier batches must be filtered."""
    batch = numbered(lake.read(lake.file("downloads", number)))
    new = duckdb_views.select(lake, _NEW_CONTENT, ["images"], batch=batch)
    rows = tasks.apply(spark, new, partial(_filter, lake, look), IMAGES, "Finding faces", _IMAGES_A_TASK)
    lake.publish("images", number, rows)


def prepare_worker() -> None:
    """Keep to the task's one core, and load the networks before anything forks."""
    cv2.setNumThreads(1)
    detection.load_networks()


def _filter(lake: Lake, look: Callable[[bytes], Findings], images: Iterator[Row]) -> Iterator[Row]:
    prepare_worker()
    with PackReader(lake) as originals, PackWriter(lake, CROPS) as crops:
        for image in images:
            try:
                found = guarded(partial(look, originals.read(image)))
            except Crashed as error:
                found = Findings({"status": "failed", "detail": f"reading this image {error}"})
            image_id = image["image_id"]
            faces = [
                {"face_id": f"{image_id}-{index}", **crops.add(f"{image_id}-{index}", face.crop.to_bytes())}
                | {name: getattr(face, name) for name in _MEASURES}
                for index, face in enumerate(found.faces)
            ]
            row = {name: image[name] for name in ("image_id", "url", "crawl_id")} | found.columns | {"faces": faces}
            yield {**row, **crops.add(f"{image_id}.thumbnail", found.thumbnail)} if faces else row

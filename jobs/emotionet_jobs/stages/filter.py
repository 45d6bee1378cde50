"""The filter stage: decode each new image once, and keep its faces' crops and its fingerprint."""

from collections.abc import Callable, Iterator
from functools import partial

import cv2
from pyspark.sql import SparkSession

from emotionet_jobs.cluster import tasks
from emotionet_jobs.cluster.tasks import Row
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import CROPS, PackReader, PackWriter
from emotionet_schemas.tables import FACE, IMAGES, numbered
from emotionet_udf import photos
from emotionet_udf.faces import detection
from emotionet_udf.faces.face import Face
from emotionet_udf.spark.isolation import examine_guarded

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


examine = partial(photos.examine, fingerprinted=True)


def filter_batch(spark: SparkSession, lake: Lake, number: int, look: Callable[[bytes], photos.ImageFaces]) -> None:
    """Publish the `images` of one batch of `downloads`. All earlier batches must be filtered."""
    batch = numbered(lake.read(lake.file("downloads", number)))
    new = duckdb_views.select(lake, _NEW_CONTENT, ["images"], batch=batch)
    rows = tasks.apply(spark, new, partial(_filter, lake, look), IMAGES, "Finding faces", _IMAGES_A_TASK)
    lake.publish("images", number, rows)


def prepare_worker() -> None:
    """Keep to the task's one core, and load the networks before anything forks."""
    cv2.setNumThreads(1)
    detection.load_networks()


def _filter(lake: Lake, look: Callable[[bytes], photos.ImageFaces], images: Iterator[Row]) -> Iterator[Row]:
    prepare_worker()
    with PackReader(lake) as originals, PackWriter(lake, CROPS) as crops:
        for image in images:
            found = examine_guarded(look, originals.read(image))
            image_id = image["image_id"]
            faces = [
                {"face_id": f"{image_id}-{index}", **crops.add(f"{image_id}-{index}", face.crop.to_bytes())}
                | {name: getattr(face, name) for name in _MEASURES}
                for index, face in found.faces.items()
            ]
            row = {name: image[name] for name in ("image_id", "url", "crawl_id")} | {"faces": faces}
            row |= {name: getattr(found, name) for name in ("status", "detail", "width", "height", "fingerprint")}
            yield {**row, **crops.add(f"{image_id}.thumbnail", found.thumbnail)} if faces else row

"""Puts images through the filter and dedup stages, in the order given and under names of one's own."""

import pyarrow as pa

from emotionet_jobs.lake.packs import ORIGINALS, PackWriter
from emotionet_jobs.stages.job import Job
from emotionet_schemas.tables import DOWNLOADS
from emotionet_udf.faces.detection import BLAZEFACE


def add_batch(spark, lake, images):
    """Take a dictionary of image ids and bytes. Return the batch's number."""
    number = len(lake.numbers("images"))
    with PackWriter(lake, ORIGINALS) as pack:
        rows = [{"image_id": name, "status": "fetched", **pack.add(name, data)} for name, data in images.items()]
    lake.publish("downloads", number, pa.Table.from_pylist(rows, DOWNLOADS))
    job = Job(lake)
    assert job.filter_next(BLAZEFACE) and job.dedup_next()
    job.check_damage()
    return number


def duplicates(lake):
    """Return each duplicate's id, and that of the image kept for it."""
    rows = (row for name in lake.files("duplicates") for row in lake.read(name).to_pylist())
    return {row["image_id"]: row["duplicate_of"] for row in rows}


def with_faces(lake, number):
    rows = lake.read(lake.file("images", number), ["image_id", "status"]).to_pylist()
    return [row["image_id"] for row in rows if row["status"] == "faces"]

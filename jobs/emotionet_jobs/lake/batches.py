"""What the files of one batch say about each other."""

from typing import Any

import pyarrow as pa

from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_schemas.tables import POINTER, numbered

NO_ORIGINAL = "its stored bytes are damaged or gone: see `emotionet check`"  # a `detail` of `images`


def kept_faces(lake: Lake, number: int) -> pa.Table:
    """Return the faces of a batch that are to be annotated: those of the images that are no copy of another."""
    query = """
        SELECT image_id, url, crawl_id, phash, unnest(faces, recursive := true) FROM batch
        WHERE image_id NOT IN (SELECT image_id FROM copies) ORDER BY position
    """
    batch = lake.read(lake.file("images", number), ["image_id", "url", "crawl_id", "phash", "faces"])
    copies = lake.read(lake.file("duplicates", number))
    return duckdb_views.select(lake, query, [], batch=numbered(batch), copies=copies)


def face_keys(faces: pa.Table) -> list[tuple[Any, ...]]:
    """Return what ties each annotation to the very crop that it was made from."""
    return list(zip(*(faces[name].to_pylist() for name in ("image_id", "face_id", *POINTER.names)), strict=True))


def examined_images(lake: Lake, number: int) -> set[str]:
    """Return the images of a batch whose faces are known. Any other's annotations are all that is left of it."""
    rows = lake.read(lake.file("images", number), ["image_id", "detail"]).to_pylist()
    return {row["image_id"] for row in rows if row["detail"] != NO_ORIGINAL}

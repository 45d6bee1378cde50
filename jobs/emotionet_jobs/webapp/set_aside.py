"""The pages of images that gave no face to the views: those with none found, and copies."""

from flask import Blueprint, Response

from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.webapp import portraits
from emotionet_jobs.webapp.browsing import whole_photo
from emotionet_jobs.webapp.responses import PAGE, address, desk, number, render
from emotionet_schemas.statuses import Status

routes = Blueprint("set_aside", __name__)

_HIDDEN = "SELECT image_id FROM forgotten_images UNION ALL SELECT image_id FROM blocked_images"
_IMAGES = {
    Status.NO_FACE.value: f"""
        SELECT image_id, url, detail, NULL AS duplicate_of FROM images
        WHERE status = '{Status.NO_FACE}' AND image_id NOT IN ({_HIDDEN})
    """,
    Status.DUPLICATE.value: f"""
        SELECT image_id, url, d.detail, duplicate_of FROM duplicates d JOIN images USING (image_id)
        WHERE duplicate_of NOT IN ({_HIDDEN}) AND image_id NOT IN (FROM forgotten_images)
    """,
}


@routes.get("/images/<any(no_face, duplicate):status>")
def images(status: str) -> str:
    start = number("start", 1) or 1
    query = f"SELECT *, count(*) OVER () AS total FROM ({_IMAGES[status]}) ORDER BY url LIMIT {PAGE} OFFSET {start - 1}"
    rows = duckdb_views.select(desk().catalogue.lake, query).to_pylist()
    shown = [row[name] for row in rows for name in ("image_id", "duplicate_of")]
    desk().originals.clear()
    desk().originals.update(portraits.originals(desk().catalogue.lake, shown))
    count = rows[0]["total"] if rows else 0
    more = start + PAGE <= count and address(start=start + PAGE)
    return render("images.html", status=status, images=rows, count=count, more=more)


@routes.get("/images/<image_id>.jpg")
def thumbnail(image_id: str) -> Response:
    return whole_photo(image_id, portraits.THUMBNAIL_SIDE)

"""The pages of images that gave no face to the views: those with none found, and copies."""

from flask import Blueprint, Response

from emotionet_jobs.webapp import portraits
from emotionet_jobs.webapp.browsing import whole_photo
from emotionet_jobs.webapp.responses import desk, render, rows_of_page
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
    page = rows_of_page(_IMAGES[status])
    shown = [row[name] for row in page["rows"] for name in ("image_id", "duplicate_of")]
    desk().originals.clear()
    desk().originals.update(portraits.originals(desk().catalogue.lake, shown))
    return render("images.html", status=status, **page)


@routes.get("/images/<image_id>.jpg")
def thumbnail(image_id: str) -> Response:
    return whole_photo(image_id, portraits.THUMBNAIL_SIDE)

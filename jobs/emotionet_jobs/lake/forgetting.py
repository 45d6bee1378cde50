"""Forgetting: commit tombstones first, then sweep the lake until nothing that they cover is left."""

import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.compute as pc

from emotionet_crawler.urls import without_secrets
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.appends import FORGOTTEN, TOMBSTONED
from emotionet_jobs.lake.commits import Lake, parquet_bytes
from emotionet_jobs.lake.packs import erase
from emotionet_schemas.errors import UserError
from emotionet_schemas.tables import DOWNLOADS, TOMBSTONES

_IMAGE_ID = re.compile(r"([0-9a-f]{32})(-\d+)?")
_DOMAIN = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\]")

# An image goes together with all its copies. Their ids are kept as tombstones too, since the sweep removes the rows
# that link them, and so that the same bytes stay out under any other URL.
_MISSING_TOMBSTONES = f"""
    WITH wanted AS (SELECT kind, value FROM tombstones UNION SELECT kind, value FROM given),
    named AS (
        SELECT value AS image_id FROM wanted WHERE kind = 'image'
        UNION SELECT image_id FROM downloads
        WHERE url IN ({TOMBSTONED.format(rows="downloads").replace("FROM tombstones", "FROM wanted")})
    ),
    kept AS (SELECT coalesce(duplicate_of, image_id) AS image_id FROM named LEFT JOIN duplicates USING (image_id))
    FROM (
        FROM wanted
        UNION SELECT 'image', image_id FROM kept
        UNION SELECT 'image', image_id FROM duplicates WHERE duplicate_of IN (FROM kept)
    ) WHERE value IS NOT NULL
    EXCEPT SELECT kind, value FROM tombstones ORDER BY kind, value
"""
_IMAGES = "SELECT value FROM tombstones WHERE kind = 'image'"
_PACKS = f"""
    SELECT pack FROM downloads WHERE image_id IN ({_IMAGES})
    UNION SELECT pack FROM images WHERE image_id IN ({_IMAGES})
    UNION SELECT unnest(faces).pack FROM images WHERE image_id IN ({_IMAGES})
"""
_URLS = f"""
    SELECT url FROM downloads WHERE status = 'forgotten' OR image_id IN ({_IMAGES})
    UNION {TOMBSTONED.format(rows="(SELECT url FROM downloads UNION ALL SELECT url FROM sightings)")}
"""
_UNREQUESTED = """
    SELECT url, version, min(crawl_id) AS crawl_id, 1 AS attempt FROM sightings
    WHERE url IN (FROM doomed) AND url NOT IN (SELECT url FROM downloads) GROUP BY ALL ORDER BY ALL
"""


def tombstones(urls: Sequence[str], domains: Sequence[str], images: Sequence[str]) -> list[tuple[str, str]]:
    """Check what the user asks to forget, and return it as (kind, value) pairs."""
    pairs = [("url", form) for url in urls for form in _stored_forms(url)]
    for domain in domains:
        try:
            name = (urlsplit(domain).hostname or "") if "://" in domain else domain
            name = name.strip().removeprefix("*").strip(".").lower()
            ascii_name = name.encode("idna").decode()
        except ValueError:
            ascii_name = ""
        if not _DOMAIN.fullmatch(ascii_name):
            raise UserError(f"{domain!r} is not a domain such as example.org")
        pairs += [("domain", name), ("domain", ascii_name)]
    for image in images:
        if not (match := _IMAGE_ID.fullmatch(image.strip().lower())):
            raise UserError(f"{image!r} is not an image id, which has 32 hexadecimal digits")
        pairs.append(("image", match[1]))
    if not pairs:
        raise UserError("say what to forget with --url, --domain or --image")
    return pairs


def _stored_forms(url: str) -> list[str]:
    if "://" in url:
        return [without_secrets(url.strip())]
    path = Path(url).expanduser()
    if path.is_dir():
        raise UserError(f"{url} is a folder: name its files, each with --url")
    # A file in a linked folder is stored under the path that led to it.
    return [form.as_uri() for form in (path.parent.resolve() / path.name, Path(os.path.normpath(path.absolute())))]


def forget(lake: Lake, wanted: Sequence[tuple[str, str]] = ()) -> None:
    """Add tombstones and remove all that any tombstone covers. With none given, finish what a crash interrupted."""
    if not wanted and not lake.numbers("tombstones"):
        return
    if not lake.storage.can_replace:
        raise UserError("files on HDFS cannot be replaced atomically, so this lake cannot forget images")
    given = pa.Table.from_pylist([{"kind": kind, "value": value} for kind, value in wanted], TOMBSTONES)

    def missing() -> pa.Table:
        rows = duckdb_views.select(lake, _MISSING_TOMBSTONES, ["downloads", "duplicates", "tombstones"], given=given)
        return rows.append_column("forgotten_at", pa.repeat(datetime.now(UTC), rows.num_rows))

    packs: set[str] = set()
    while True:
        lake.append("tombstones", missing)
        committed = lake.numbers("tombstones")
        _sweep(lake, packs)
        # A file that this sweep replaced may have undone the work of one with newer tombstones.
        if lake.numbers("tombstones") == committed:
            return


def _sweep(lake: Lake, packs: set[str]) -> None:
    """Remove things in an order that leaves, after a crash, the rows that lead to whatever remains."""
    with duckdb_views.connect(lake, ["sightings", "downloads", "images", "tombstones"]) as connection:
        images, urls, found = (connection.sql(query).to_arrow_table()[0] for query in (_IMAGES, _URLS, _PACKS))
    packs.update(found.drop_null().to_pylist())
    image_ids = set(images.to_pylist())
    for pack in sorted(packs):
        if lake.storage.exists(pack):  # originals may have been deleted to save space
            erase(lake, pack, image_ids)
    for table in ("annotations", "duplicates", "images"):
        _drop(lake, table, "image_id", images)
    for name in lake.files("downloads"):
        rows = lake.read(name, ["url", "status"])
        if pc.any(pc.and_(pc.is_in(rows["url"], urls), pc.not_equal(rows["status"], "forgotten"))).as_py():
            rows = lake.read(name)
            pairs = zip(rows.to_pylist(), pc.is_in(rows["url"], urls).to_pylist(), strict=True)
            kept = [row | FORGOTTEN if doomed else row for row, doomed in pairs]
            _replace(lake, "downloads", name, pa.Table.from_pylist(kept, DOWNLOADS))

    def unrequested() -> pa.Table:
        rows = duckdb_views.select(lake, _UNREQUESTED, ["sightings", "downloads"], doomed=pa.table({"url": urls}))
        return pa.Table.from_pylist([row | FORGOTTEN for row in rows.to_pylist()], DOWNLOADS)

    lake.append("downloads", unrequested)
    _drop(lake, "sightings", "url", urls)


def _drop(lake: Lake, table: str, column: str, values: pa.ChunkedArray) -> None:
    for name in lake.files(table):
        doomed = pc.is_in(lake.read(name, [column])[column], values)
        if pc.any(doomed).as_py():
            rows = lake.read(name)
            _replace(lake, table, name, rows.filter(pc.invert(pc.is_in(rows[column], values))))


def _replace(lake: Lake, table: str, name: str, rows: pa.Table) -> None:
    with lake.replacing(name) as file:
        file.write(parquet_bytes(table, rows))

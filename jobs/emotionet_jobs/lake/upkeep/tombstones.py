"""Turns what the user asks to forget into tombstones, which hide an image at once and keep it out for good."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote, urlsplit

import duckdb
import pyarrow as pa

from emotionet_crawler.urls import without_secrets
from emotionet_jobs.lake import chores, duckdb_views
from emotionet_jobs.lake.appends import TOMBSTONED
from emotionet_jobs.lake.commits import Lake
from emotionet_schemas.errors import UserError
from emotionet_schemas.tables import FILE_URL, TOMBSTONES

URL, DOMAIN, IMAGE = "url", "domain", "image"
_IMAGE_ID = re.compile(r"([0-9a-f]{32})(-\d+)?")
_DOMAIN = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\]")
_HINTS = 3

_KNOWN = """
    CREATE TEMP VIEW known AS
    SELECT url FROM sightings UNION ALL SELECT url FROM downloads UNION ALL SELECT url FROM images
"""
# Format 1 hid fewer secrets, so an address may be stored with one in clear.
_ALIKE = """
    SELECT DISTINCT url FROM known
    WHERE regexp_extract(url, '^[^?;#]*') IN (SELECT regexp_extract(unnest($1), '^[^?;#]*'))
"""
_IMAGES = """
    SELECT image_id FROM downloads UNION ALL SELECT image_id FROM images
    UNION ALL SELECT value FROM tombstones WHERE kind = 'image' AND in_advance IS NOT TRUE
"""
# An image goes together with all its copies, and with its addresses on the web. A file's path is not barred, as
# another photo may be saved there. The ids are kept because the sweep removes the rows that link them.
_IMPLIED = f"""
    WITH sources AS (SELECT url, image_id FROM downloads UNION ALL SELECT url, image_id FROM images),
    named AS (
        SELECT value AS image_id FROM tombstones WHERE kind = 'image'
        UNION SELECT image_id FROM sources WHERE url IN ({TOMBSTONED.format(rows="sources")})
    ),
    kept AS (FROM named UNION SELECT duplicate_of FROM duplicates SEMI JOIN named USING (image_id)),
    family AS (FROM kept UNION SELECT image_id FROM duplicates WHERE duplicate_of IN (FROM kept)),
    addresses AS (SELECT url FROM sources SEMI JOIN family USING (image_id) WHERE NOT regexp_matches(url, '{FILE_URL}'))
    FROM (
        SELECT 'image' AS kind, image_id AS value FROM family
        UNION SELECT 'url', url FROM (FROM addresses EXCEPT ({TOMBSTONED.format(rows="addresses")}))
    ) WHERE value IS NOT NULL
    EXCEPT SELECT kind, value FROM tombstones ORDER BY kind, value
"""
_UNRECORDED = """
    SELECT DISTINCT * FROM given n ANTI JOIN tombstones t
        ON t.kind = n.kind AND t.value = n.value AND (n.in_advance OR t.in_advance IS NOT TRUE)
    ORDER BY ALL
"""


@dataclass(frozen=True)
class Target:
    """One thing that the user named, and the values under which a lake may hold it."""

    kind: str
    given: str
    values: tuple[str, ...]


def targets(urls: Sequence[str], domains: Sequence[str], images: Sequence[str]) -> list[Target]:
    """Check what the user asks to forget."""
    found = [*map(_url, urls), *map(_domain, domains), *map(_image, images)]
    if not found:
        raise UserError("say what to forget with --url, --domain or --image")
    return found


def _url(url: str) -> Target:
    if "://" in url:
        return Target(URL, without_secrets(url.strip()), (without_secrets(url.strip()),))
    path = Path(url).expanduser()
    if path.is_dir():
        raise UserError(f"{url} is a folder: name its files, each with --url")
    # A file in a linked folder is stored under the path that led to it.
    forms = path.parent.resolve() / path.name, Path(os.path.normpath(path.absolute()))
    return Target(URL, url, tuple(form.as_uri() for form in forms))


def _domain(domain: str) -> Target:
    try:
        name = (urlsplit(domain).hostname or "") if "://" in domain else domain
        name = name.strip().removeprefix("*").strip(".").lower()
        ascii_name = name.encode("idna").decode()
    except ValueError:
        ascii_name = ""
    if not _DOMAIN.fullmatch(ascii_name):
        raise UserError(f"{domain!r} is not a domain such as example.org")
    return Target(DOMAIN, name, (name, ascii_name))


def _image(image: str) -> Target:
    if not (match := _IMAGE_ID.fullmatch(image.strip().lower())):
        raise UserError(f"{image!r} is not an image id, which has 32 hexadecimal digits")
    return Target(IMAGE, image.strip(), (match[1],))


def commit(lake: Lake, wanted: Sequence[Target]) -> dict[Target, list[str]]:
    """Add tombstones, in a step. Return the targets that match nothing, each with URLs that may have been meant."""
    rows, unmatched = [], {}
    with duckdb_views.connect(lake, ["sightings", "downloads", "images", "tombstones"]) as connection:
        connection.execute(_KNOWN)
        urls = [value for target in wanted if target.kind == URL for value in target.values]
        stored = defaultdict(set)
        for (url,) in connection.execute(_ALIKE, [urls]).fetchall() if urls else ():
            stored[url].add(url)
            stored[without_secrets(url)].add(url)
        for target in wanted:
            if target.kind == URL:
                matched = {url for value in target.values for url in stored[value]}
            else:
                matched = set(target.values if _is_held(connection, target) else ())
            if not matched:
                unmatched[target] = _hints(connection, target.given) if target.kind == URL else []
            rows += [{"kind": target.kind, "value": v, "in_advance": not matched} for v in {*target.values, *matched}]
    given = pa.Table.from_pylist(rows, TOMBSTONES).drop_columns("forgotten_at")
    chores.add(lake, chores.SWEEP)
    lake.append("tombstones", lambda: _dated(duckdb_views.select(lake, _UNRECORDED, ["tombstones"], given=given)))
    extend(lake)
    return unmatched


def extend(lake: Lake) -> None:
    """Add the tombstones that the others imply."""
    tables = ["downloads", "images", "duplicates", "tombstones"]
    while lake.append("tombstones", lambda: _dated(duckdb_views.select(lake, _IMPLIED, tables))):
        pass


def _dated(rows: pa.Table) -> pa.Table:
    return rows.append_column("forgotten_at", pa.repeat(datetime.now(UTC), rows.num_rows))


def _is_held(connection: duckdb.DuckDBPyConnection, target: Target) -> bool:
    """Tell whether the lake holds an image or a domain, or held it until it was forgotten."""
    if target.kind == IMAGE:
        query = f"FROM ({_IMAGES}) WHERE list_contains($1, image_id) LIMIT 1"
    else:
        own = "WITH tombstones AS (SELECT 'domain' AS kind, unnest($1) AS value)"
        query = f"{own} {TOMBSTONED.format(rows='known')} LIMIT 1"
    return bool(connection.execute(query, [list(target.values)]).fetchone())


def _hints(connection: duckdb.DuckDBPyConnection, given: str) -> list[str]:
    """Return the URLs that were found on this page, or that hold these words."""
    query = f"""
        SELECT DISTINCT url FROM sightings WHERE page = $1 OR contains(url, $2) OR contains(url, $3)
        ORDER BY url LIMIT {_HINTS}
    """
    words = given.split("?")[0].split("://")[-1].encode(errors="replace").decode()
    found = connection.execute(query, [given.encode(errors="replace").decode(), words, quote(words)]).fetchall()
    return [url for (url,) in found] if words else []

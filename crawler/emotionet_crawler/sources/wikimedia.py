"""Wikimedia's thumbnails. It serves crawlers those of standard widths, and answers originals with long pauses."""

import re
from urllib.parse import unquote_to_bytes

WIDTHS = (960, 500, 330, 250, 120, 60, 40, 20)
_WHEN_UNKNOWN = 500
_ORIGINAL = re.compile(r"(https?://[^/]+/wikipedia/[^/]+)/([0-9a-f]/[0-9a-f]{2})/([^/?#]+\.(\w+))(?:[?#].*)?")
_LONGEST_NAME = 160  # bytes; MediaWiki calls the thumbnail of a longer one "thumbnail"
_NAMES = dict.fromkeys(("jpg", "jpeg", "png", "gif"), "{width}px-{name}")
_NAMES |= dict.fromkeys(("webp", "svg", "xcf"), "{width}px-{name}.png")
_NAMES |= dict.fromkeys(("tif", "tiff"), "lossy-page1-{width}px-{name}.jpg")


def thumbnail(url: str, width: object) -> str:
    """Return the largest thumbnail of an original that is `width` pixels wide. Any other address stays as it is."""
    match = _ORIGINAL.fullmatch(url)
    if not match or (kind := match[4].lower()) not in _NAMES:
        return url
    project, folder, name, _ = match.groups()
    known = isinstance(width, int) and width > 0 and width
    step = next((step for step in WIDTHS if step < known), WIDTHS[-1]) if known else _WHEN_UNKNOWN
    short = name if len(unquote_to_bytes(name)) <= _LONGEST_NAME else f"thumbnail.{kind}"
    return f"{project}/thumb/{folder}/{name}/{_NAMES[kind].format(width=step, name=short)}"

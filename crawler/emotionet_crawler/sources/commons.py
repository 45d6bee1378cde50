"""Wikimedia Commons, through MediaWiki's Action API. It has no safe search."""

import re
from typing import Any

from emotionet_crawler.failures import Failure
from emotionet_crawler.sources import wikimedia
from emotionet_crawler.sources.hits import Hit, at, items, text, without_markup
from emotionet_crawler.sources.service import Ask, Cursor, Page, Service
from emotionet_schemas.statuses import Status

_QUERY = {
    "action": "query",
    "format": "json",
    "formatversion": 2,
    "maxlag": 5,
    "generator": "search",
    "gsrnamespace": 6,
    "gsrlimit": 50,  # as many thumbnails as one request resolves
    "prop": "imageinfo",
    "iiprop": "url|size|mime|extmetadata",
    "iiurlwidth": wikimedia.WIDTHS[0],
    "iiextmetadatafilter": "Artist|Attribution|ImageDescription|LicenseShortName|LicenseUrl|ObjectName",
}
_REQUESTS_A_BATCH = 10


def _page(ask: Ask, keyword: str, cursor: Cursor) -> Page:
    query = _QUERY | {"gsrsearch": f'"{keyword}" filetype:bitmap' if " " in keyword else f"{keyword} filetype:bitmap"}
    files: dict[str, Any] = {}
    more: Any = cursor
    # A batch of files may come in several replies, each with the details of some.
    for _ in range(_REQUESTS_A_BATCH):
        reply = ask(query | more)
        if code := text(reply, "error", "code"):
            if code == "cirrussearch-offset-too-large":
                return Page([], None)
            raise Failure(Status.FAILED, f"the API refused the search: {code[:80]}")
        if not {"query", "batchcomplete", "continue"} & reply.keys():
            raise Failure(Status.FAILED, "the answer is not MediaWiki's")
        pages = at(reply, "query", "pages")
        for file in pages.values() if isinstance(pages, dict) else items(pages):
            if isinstance(file, dict):
                files[str(file.get("pageid"))] = file | files.get(str(file.get("pageid")), {})
        more = reply.get("continue")
        if "batchcomplete" in reply or not isinstance(more, dict):
            return Page(_hits(files), more if isinstance(more, dict) else None)
        if "iistart" in more:  # it would walk through a lone file's older versions
            break
    offset = str(cursor.get("gsroffset", 0))
    return Page(
        _hits(files), {"gsroffset": int(offset) + len(files), "continue": "gsroffset||"} if offset.isdecimal() else None
    )


def _hits(files: dict[str, Any]) -> list[Hit]:
    ranked = sorted(files.values(), key=lambda file: file["index"] if isinstance(file.get("index"), int) else 0)
    return [hit for file in ranked for info in items(file, "imageinfo")[:1] if (hit := _hit(info))]


def _hit(info: Any) -> Hit | None:
    def said(name: str) -> str | None:
        return without_markup(text(info, "extmetadata", name, "value"))

    url = text(info, "thumburl") or text(info, "url")
    if url is None:
        return None
    # The `thumburl` of a file that is no wider than was asked for is its original.
    address, _, query = wikimedia.thumbnail(url, at(info, "width")).partition("?")
    # The tracking parameters vary, and would make one file look like several.
    kept = re.sub(r"(?:^|&)utm_[^&]*", "", query).lstrip("&")
    return Hit(
        url=f"{address}?{kept}" if kept else address,
        page=text(info, "descriptionurl"),
        caption=said("ImageDescription") or said("ObjectName"),
        licence=said("LicenseShortName"),
        licence_url=text(info, "extmetadata", "LicenseUrl", "value"),
        author=said("Artist") or said("Attribution"),
    )


COMMONS = Service(
    "commons",
    "https://commons.wikimedia.org",
    "/w/api.php",
    _page,
    gap=0.31,  # under 200 requests a minute
    rest_after_slow_reply=5.0,
    hints={403: "Wikimedia wants to know who crawls, so give --contact"},
)

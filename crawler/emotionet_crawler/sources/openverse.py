"""Openverse, a search of openly licensed images."""

from typing import Any

from emotionet_crawler.failures import Failure
from emotionet_crawler.sources import wikimedia
from emotionet_crawler.sources.hits import Hit, at, text
from emotionet_crawler.sources.service import Ask, Cursor, Page, Service
from emotionet_schemas.statuses import Status

# Asking for more of either is answered with HTTP 401.
_PAGE_SIZE, _DEPTH = 20, 240
_LICENCES = {"cc0": "CC0", "pdm": "Public Domain Mark"}


def _page(ask: Ask, keyword: str, cursor: Cursor) -> Page:
    number = cursor.get("page", 1)
    query = f'"{keyword}"' if " " in keyword else keyword
    reply = ask({"q": query, "page": number, "page_size": _PAGE_SIZE, "mature": "false"})
    results, pages = reply.get("results"), reply.get("page_count")
    if not isinstance(results, list):
        raise Failure(Status.FAILED, "the answer is not Openverse's")
    hits = [_hit(url, result) for result in results if (url := text(result, "url")) and not at(result, "mature")]
    more = isinstance(pages, int) and number < min(pages, _DEPTH // _PAGE_SIZE)
    return Page(hits, {"page": number + 1} if more else None)


def _hit(url: str, result: Any) -> Hit:
    code = text(result, "license")
    name = code and _LICENCES.get(code, f"CC {code.upper()}")
    return Hit(
        url=wikimedia.thumbnail(url, at(result, "width")),
        page=text(result, "foreign_landing_url"),
        caption=text(result, "title"),
        licence=name and f"{name} {text(result, 'license_version') or ''}".strip(),
        licence_url=text(result, "license_url"),
        author=text(result, "creator"),
    )


OPENVERSE = Service(
    "openverse",
    "https://api.openverse.org",
    "/v1/images/",
    _page,
    gap=3.1,  # under 20 requests a minute
    token_variable="EMOTIONET_OPENVERSE_TOKEN",
    hints={401: "EMOTIONET_OPENVERSE_TOKEN is wrong or has expired"},
)

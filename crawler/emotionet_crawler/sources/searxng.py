"""A SearXNG instance, which relays other search engines. It seldom knows an author, and never a licence."""

import re
from functools import lru_cache
from typing import Any

from emotionet_crawler.failures import Failure
from emotionet_crawler.sources import wikimedia
from emotionet_crawler.sources.hits import Hit, at, items, text
from emotionet_crawler.sources.service import Ask, Cursor, Page, Service
from emotionet_schemas.statuses import Status

_STRICT = 2
# For an instance that hides its /config. Each has safe search and pages.
_USUAL_ENGINES = dict.fromkeys(("bing images", "duckduckgo images", "google images", "qwant images"), True)


def _page(ask: Ask, keyword: str, cursor: Cursor) -> Page:
    number, safe = cursor.get("page", 1), _safe_engines(ask)
    asked = [name for name, pages in safe.items() if pages or number == 1]
    if not asked:
        return Page([], None)
    # With `categories` too, SearXNG would add every engine of the category to these.
    query = {"q": keyword, "engines": ",".join(asked), "format": "json", "language": "en", "safesearch": _STRICT}
    reply = ask(query | {"pageno": number})
    if not isinstance(reply.get("results"), list):
        raise Failure(Status.FAILED, "the answer is not SearXNG's")
    results = [result for result in reply["results"] if _is_from(result, asked)]
    causes = (list(filter(None, map(text, items(engine)))) for engine in items(reply, "unresponsive_engines"))
    silent = {cause[0]: ": ".join(cause) for cause in causes if cause}
    # Of the usual engines, the instance may have only those that are silent.
    if not results and (silent.keys() >= set(asked) or (silent and safe is _USUAL_ENGINES and number == 1)):
        raise Failure(Status.FAILED, f"no engine answered ({', '.join(silent.values())[:200]})", transient=True)
    hits = [_hit(url, result) for result in results if (url := text(result, "img_src"))]
    return Page(hits, {"page": number + 1} if results else None)


@lru_cache(maxsize=8)
def _safe_engines(ask: Ask) -> dict[str, bool]:
    """Return the enabled image engines that have safe search, and whether each has pages. Others ignore the setting."""
    try:
        engines = items(ask({}, "config"), "engines")
    except Failure as failure:
        if failure.transient:
            raise
        return _USUAL_ENGINES
    safe = {
        name: bool(at(engine, "paging"))
        for engine in engines
        if (name := text(engine, "name")) and "images" in items(engine, "categories")
        if at(engine, "enabled") and at(engine, "safesearch")
    }
    if not safe:
        raise Failure(Status.FAILED, "none of its image engines has safe search: enable one, such as bing images")
    return safe


def _is_from(result: Any, engines: list[str]) -> bool:
    """An instance whose categories are locked asks its own choice of engines."""
    named = items(result, "engines") or [text(result, "engine")]
    return named == [None] or any(name in engines for name in named)


def _hit(url: str, result: Any) -> Hit:
    width = re.match(r"[0-9]{1,6}", text(result, "resolution") or "")
    return Hit(
        url=wikimedia.thumbnail(f"https:{url}" if url.startswith("//") else url, width and int(width[0])),
        page=text(result, "url"),
        caption=text(result, "title"),
        author=text(result, "author"),
    )


SEARXNG = Service("searxng", None, "/search", _page, hints={403: "list json under search.formats in its settings.yml"})

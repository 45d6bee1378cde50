"""A SearXNG instance, which relays other search engines. It seldom knows an author, and never a licence."""

from emotionet_crawler.failures import Failure
from emotionet_crawler.sources.hits import Hit, items, text
from emotionet_crawler.sources.service import Ask, Cursor, Page, Service

_STRICT = 2


def _page(ask: Ask, keyword: str, cursor: Cursor) -> Page:
    number = cursor.get("page", 1)
    query = {"q": keyword, "categories": "images", "format": "json", "language": "en", "safesearch": _STRICT}
    reply = ask(query | {"pageno": number})
    results = reply.get("results")
    if not isinstance(results, list):
        raise Failure("failed", "the answer is not SearXNG's")
    if not results and (silent := items(reply, "unresponsive_engines")):
        engines = ", ".join(": ".join(filter(None, map(text, items(engine)))) or "an engine" for engine in silent)
        raise Failure("failed", f"no results, but engines did not answer ({engines[:200]})", transient=True)
    hits = [
        Hit(
            url=f"https:{url}" if url.startswith("//") else url,
            page=text(result, "url"),
            caption=text(result, "title"),
            author=text(result, "author"),
        )
        for result in results
        if (url := text(result, "img_src"))
    ]
    return Page(hits, {"page": number + 1} if results else None)


SEARXNG = Service("searxng", None, "/search", _page, hints={403: "list json under search.formats in its settings.yml"})

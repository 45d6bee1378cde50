"""Stand-ins for the search services, which answer as their documentation says. Each finds `count` photos."""

from support.loopback import api

ENGINES = [
    {"name": "bing images", "categories": ["images", "web"], "enabled": True, "safesearch": True, "paging": True},
    {"name": "qwant images", "categories": ["images"], "enabled": True, "safesearch": True, "paging": True},
    {"name": "one page", "categories": ["images"], "enabled": True, "safesearch": True, "paging": False},
    {"name": "pinterest", "categories": ["images"], "enabled": True, "safesearch": False, "paging": True},
    {"name": "switched off", "categories": ["images"], "enabled": False, "safesearch": True, "paging": True},
    {"name": "bing", "categories": ["general"], "enabled": True, "safesearch": True, "paging": True},
]


def commons(site, count, only=None):
    def answer(query):
        word, offset = query["gsrsearch"].removesuffix(" filetype:bitmap"), int(query.get("gsroffset", 0))
        total = count if only in (None, word) else 0
        ranks = range(offset + 1, min(total, offset + int(query["gsrlimit"])) + 1)
        pages = [{"pageid": rank, "index": rank, "imageinfo": [about(word, rank)]} for rank in reversed(ranks)]
        more = {"continue": {"gsroffset": ranks[-1], "continue": "gsroffset||"}} if ranks and ranks[-1] < total else {}
        return {"batchcomplete": True} | more | ({"query": {"pages": pages}} if pages else {})

    def about(word, rank):
        credit = {"Artist": '<a href="//x">Ann &amp; Bo</a>', "LicenseShortName": "CC BY-SA 4.0"}
        return {
            "thumburl": f"{site.url}/commons/{word}/{rank}.jpg?utm_source=commons&utm_content=thumbnail",
            "descriptionurl": f"{site.url}/wiki/File:{rank}",
            "extmetadata": {name: {"value": value} for name, value in credit.items()},
        }

    site.routes["/w/api.php"] = api(answer)
    return f"commons={site.url}"


def openverse(site, count, only=None):
    def answer(query):
        page, size, total = int(query["page"]), int(query["page_size"]), min(count, 240) * (only in (None, query["q"]))
        if size > 20 or page * size > 240:
            return {"detail": "too deep for anonymous requests"}
        credit = {"creator": "Cy", "license": "by", "license_version": "2.0"}
        ranks = range((page - 1) * size + 1, min(total, page * size) + 1)
        results = [{"url": f"{site.url}/openverse/{rank}.jpg", "mature": False} | credit for rank in ranks]
        return {"result_count": total, "page_count": -(-total // size), "results": results}

    site.routes["/v1/images/"] = api(answer)
    return f"openverse={site.url}"


def searxng(site, count, only=None):
    def answer(query):
        ranks = range(1, count + 1) if query["pageno"] == "1" and only in (None, query["q"]) else []
        results = [{"img_src": f"{site.url}/searxng/{rank}.jpg", "url": site.url, "author": "Di"} for rank in ranks]
        return {"results": results, "unresponsive_engines": []}

    site.routes |= {"/search": api(answer), "/config": api(lambda _: {"engines": ENGINES})}
    return f"searxng={site.url}"

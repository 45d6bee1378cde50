"""Common Crawl's WAT files, which list each page's links. An image's alt text is its caption."""

import html
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO
from urllib.parse import urljoin

from warcio.archiveiterator import ArchiveIterator
from warcio.exceptions import ArchiveLoadFailed

from emotionet_crawler.download import client, robots
from emotionet_crawler.sources.hits import Hit, at, items, text
from emotionet_schemas.errors import UserError
from emotionet_schemas.statuses import OPTED_OUT

AGENT = "CCBot"  # Common Crawl asks those who follow its links to obey the rules for its crawler too
_MAX_RECORD_BYTES = 32 << 20
_ENTITY = re.compile(r"&#?\w+;")  # with the semicolon, or "&copy=1" in a query would be one


def read_wat(file: BinaryIO, name: str) -> Iterator[Hit]:
    """Yield the images of an uncompressed WAT stream."""
    try:
        for record in ArchiveIterator(file, no_record_parse=True):
            body = record.raw_stream.read(_MAX_RECORD_BYTES) if record.rec_type == "metadata" else b""
            if b"IMG@" in body:
                try:
                    envelope = at(json.loads(body), "Envelope")
                except (ValueError, RecursionError):
                    continue  # a file holds tens of thousands of pages, and one that is garbled spoils no other
                yield from _images(envelope, record.rec_headers.get_header("WARC-Target-URI"))
    except ArchiveLoadFailed:
        raise UserError(f"{name} is not a WAT file, or is damaged") from None


def _images(envelope: Any, target: str | None) -> Iterator[Hit]:
    page = text(envelope, "WARC-Header-Metadata", "WARC-Target-URI") or target or ""
    response = at(envelope, "Payload-Metadata", "HTTP-Response-Metadata")
    markup, screened = at(response, "HTML-Metadata"), OPTED_OUT if _opts_out(response) else None
    base = text(markup, "Head", "Base") or ""
    for link in items(markup, "Links"):
        if at(link, "path") == "IMG@/src" and (source := _decoded(text(link, "url"))):
            try:
                url = urljoin(urljoin(page, base) if base else page, source)
            except ValueError:
                continue
            if url.startswith(("http://", "https://")):
                yield Hit(url, page, _decoded(text(link, "alt") or text(link, "title")), screened=screened)


def _opts_out(response: Any) -> bool:
    """Tell whether a page's X-Robots-Tag headers or meta tags refuse use for AI. A repeated header is a list."""
    agents, headers, rules = (client.AGENT, AGENT.lower()), at(response, "Headers"), []
    for name, value in headers.items() if isinstance(headers, dict) else ():
        if name.lower() == "x-robots-tag":
            rules += [text(one) for one in items(value) or [value]]
    for meta in items(response, "HTML-Metadata", "Head", "Metas"):
        if (text(meta, "name") or text(meta, "http-equiv") or "").lower() in ("robots", "x-robots-tag", *agents):
            rules.append(text(meta, "content"))
    return robots.refusing_tag(filter(None, rules), robots.NO_AI, agents) is not None


def _decoded(value: str | None) -> str | None:
    """Crawls before mid-2019 left HTML entities in."""
    return value and _ENTITY.sub(lambda entity: html.unescape(entity[0][:40]), value)

"""Common Crawl's WAT files, which list each page's links. An image's alt text is its caption."""

import html
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO
from urllib.parse import urljoin

from warcio.archiveiterator import ArchiveIterator
from warcio.exceptions import ArchiveLoadFailed

from emotionet_crawler.sources.hits import Hit, at, items, text
from emotionet_schemas.errors import UserError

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
    markup = at(envelope, "Payload-Metadata", "HTTP-Response-Metadata", "HTML-Metadata")
    base = text(markup, "Head", "Base") or ""
    for link in items(markup, "Links"):
        if at(link, "path") == "IMG@/src" and (source := _decoded(text(link, "url"))):
            try:
                url = urljoin(urljoin(page, base) if base else page, source)
            except ValueError:
                continue
            if url.startswith(("http://", "https://")):
                yield Hit(url, page, _decoded(text(link, "alt") or text(link, "title")))


def _decoded(value: str | None) -> str | None:
    """Crawls before mid-2019 left HTML entities in."""
    return value and _ENTITY.sub(lambda entity: html.unescape(entity[0][:40]), value)

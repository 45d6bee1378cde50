"""The queue of a run: files of requests, in pieces. The driver holds only their places.

A host's budget falls into a bucket by the hash of its name, and a piece is of one bucket. A host with many requests
has pieces of its own, so that they wait on disk while other hosts go ahead.
"""

import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from http.cookiejar import Cookie
from typing import Any, NamedTuple

import pyarrow as pa
from requests.cookies import RequestsCookieJar

from emotionet_crawler.download.frontier import Request, budget_of
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.crawls import journal, slices
from emotionet_jobs.lake.crawls.slices import Slice

SAMPLES = -1  # the bucket of what is copied from shards; such a request has no target
MANY = 100  # requests to one host
_OF_ONE_HOST, _MIXED = 500, 5000  # requests in a piece
_REQUEST = pa.schema(
    [
        *(
            (name, pa.string())
            for name in ("url", "target", "mirror", "first_detail", "also_as", "cookies", "crawl_id")
        ),
        *((name, pa.bool_()) for name in ("for_robots", "retried")),
        *((name, pa.int32()) for name in ("redirects", "rank")),
        *((name, pa.float64()) for name in ("seconds", "first_retry_at")),
    ]
)


class Piece(NamedTuple):
    rank: int
    bucket: int
    host: str | None  # the budget that all its requests are for
    hosts: int  # how many budgets they are for
    place: Slice


def bucket_of(budget: str, buckets: int) -> int:
    return zlib.crc32(budget.encode()) % buckets


def write(lake: Lake, requests: Sequence[Request], buckets: int) -> list[Piece]:
    """Queue requests. Those of one piece keep their order."""
    names = [budget_of(request.target) for request in requests]
    counts = Counter(names)
    groups: dict[tuple[int, int, str | None], list[tuple[str, Request]]] = defaultdict(list)
    for name, request in zip(names, requests, strict=True):
        if not request.target:
            groups[request.rank, SAMPLES, None].append((name, request))
        elif request.for_robots:  # other requests wait for it
            groups[-1, bucket_of(name, buckets), None].append((name, request))
        else:
            groups[request.rank, bucket_of(name, buckets), name if counts[name] > MANY else None].append(
                (name, request)
            )
    keys, tables = [], []
    for key, group in groups.items():
        size = _OF_ONE_HOST if key[2] else _MIXED
        for some in (group[start : start + size] for start in range(0, len(group), size)):
            keys.append((*key, len({name for name, _ in some})))
            tables.append(pa.Table.from_pylist([_row(request) for _, request in some], _REQUEST))
    places = slices.write(lake, journal.queue_folder(lake.run), tables)
    return [Piece(*key, place) for key, place in zip(keys, places, strict=True)]


def read(lake: Lake, piece: Piece) -> list[Request]:
    rows = slices.read(lake, [piece.place], _REQUEST).to_pylist()
    return [Request(**row | {"cookies": _jar(row["cookies"])} if row["cookies"] else row) for row in rows]


def hosts_in(pieces: Iterable[Piece]) -> int:
    """Return about how many hosts these pieces are for: no fewer than they are."""
    own, mixed = set(), 0
    for piece in pieces:
        if piece.host:
            own.add(piece.host)
        else:
            mixed += piece.hosts
    return len(own) + mixed


def _row(request: Request) -> dict[str, Any]:
    cookies = [{name.lstrip("_"): value for name, value in vars(each).items()} for each in request.cookies or ()]
    return vars(request) | {"cookies": json.dumps(cookies) if cookies else None}


def _jar(cookies: str) -> RequestsCookieJar:
    jar: Any = RequestsCookieJar()
    for cookie in json.loads(cookies):
        jar.set_cookie(Cookie(**cookie))
    return jar  # type: ignore[no-any-return]

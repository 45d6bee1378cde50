"""The backlog: the sightings that no final download settles, with the attempts at them. It is derived.

Files have one and the web another. Each is some parts under `_index/`, and a summary that says how many commits they
take into account. To refresh it, the parts and the later commits are joined by the hash of the URL, so the work grows
with what is new or unsettled, and not with the lake.
"""

import math
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from emotionet_crawler.failures import OVER_LIMIT, PRIVATE
from emotionet_jobs.lake import duckdb_views, locks, runs
from emotionet_jobs.lake.appends import IS_DEFERRAL, IS_FINAL
from emotionet_jobs.lake.commits import INDEX, Damaged, Lake, parquet_writer
from emotionet_jobs.lake.crawls import slices
from emotionet_jobs.lake.crawls.slices import Slice
from emotionet_jobs.lake.index import lookups, notes
from emotionet_schemas.statuses import IS_FLAGGED
from emotionet_schemas.tables import FILE_URL, TABLES, conformed

FILES, WEB = "files", "web"
FOLDER_SOURCE = "folder"
ROWS_A_PART = 250_000
_COLUMNS = {
    "sightings": ["url", "version", "source", "crawl_id", "mirror", "screened", "size"],
    "downloads": ["url", "version", "host", "attempt", "transient", "detail", "fetched_at", "retry_at"],
}
# A row of a part is a sighting if it has a `source`, and else an attempt.
ROWS = pa.unify_schemas([pa.schema(map(TABLES[table].field, names)) for table, names in _COLUMNS.items()])
_MARKED = ROWS.append(pa.field("is_new", pa.bool_()))
_RESTING = ".resting"
_PARTS_A_TASK = 4
_SECONDS_A_ROW = 2e-6

_EXCEEDED = f"try_cast(regexp_extract(detail, '{OVER_LIMIT.format('(.*)')}', 1) AS DOUBLE)"
ATTEMPTS = f"count(*) FILTER (source IS NULL AND NOT {IS_DEFERRAL} AND {_EXCEEDED} IS NULL)"
# A flag on any sighting of a URL rules out every version of it.
_UNSETTLED = f"""
    SELECT given.* REPLACE (if(source IS NULL, NULL, coalesce(flag, screened)) AS screened) FROM given
    SEMI JOIN (
        SELECT url, version FROM given GROUP BY ALL
        HAVING count(source) > 0 AND NOT bool_or(source IS NULL AND {IS_FINAL})
    ) USING (url, version)
    LEFT JOIN (SELECT url, max(screened) AS flag FROM given WHERE {IS_FLAGGED} GROUP BY url) USING (url)
"""
_WITH_RESTING = f"""
    WITH once AS (SELECT DISTINCT * EXCLUDE (is_new) FROM given)
    SELECT *, coalesce(resting, false) AS is_resting FROM once LEFT JOIN (
        SELECT url, version, {ATTEMPTS} >= any_value(attempts) OR max({_EXCEEDED}) >= any_value(megabytes)
            OR (NOT any_value(private) AND starts_with(arg_max(detail, fetched_at), '{PRIVATE}')) AS resting
        FROM once, limits WHERE source IS NULL GROUP BY url, version
    ) USING (url, version)
"""
_QUEUED = "SELECT crawl_id, count(DISTINCT url) FROM given WHERE source NOTNULL AND screened IS NULL GROUP BY 1"
_PAUSES = "SELECT host, epoch(max(retry_at)) FROM given WHERE retry_at > now() AND host NOTNULL GROUP BY 1"


class Limits(NamedTuple):
    """The settings that rule another attempt out. Such URLs rest in parts that are not read until these change."""

    attempts: int
    megabytes: float
    private: bool


_NO_LIMITS = Limits(2**31, math.inf, True)


class Part(NamedTuple):
    name: str
    number: int  # of its partition
    rows: int
    queued: dict[str, int]  # how many URLs of each crawl want a request


@dataclass(frozen=True)
class Backlog:
    kind: str
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_COLUMNS, 0))
    limits: Limits = _NO_LIMITS
    partitions: int = 1
    parts: list[Part] = field(default_factory=list)
    resting: list[Part] = field(default_factory=list)
    pauses: dict[str, float] = field(default_factory=dict)  # until when hosts have asked to be left alone


@contextmanager
def current(lake: Lake, kind: str, limits: Limits | None = None) -> Iterator[Backlog]:
    """Yield a backlog that is up to date, in a step. Its parts last as long as the block.

    Without `limits` it keeps those that it has, and the caller must not read its parts, which may be unverified.
    """
    with locks.held(lake, f"backlog-{kind}", "another run that is finding what is still to be fetched"):
        stored = _load(lake, kind)
        start = stored if limits is None or _are_intact(lake, stored.parts) else Backlog(kind)
        if (fresh := _refreshed(lake, start, limits or stored.limits)) != stored:
            _save(lake, fresh)
        yield fresh


def files(lake: Lake) -> Iterator[pa.Table]:
    """Yield the `ROWS` of the local files that are not settled, a part at a time. This takes its own steps."""
    while True:
        with runs.step(lake), current(lake, FILES, _NO_LIMITS) as backlog:
            parts = backlog.parts
        for part in parts:
            if (rows := _read_part(lake, part)) is None:
                break  # another run has refreshed it
            yield rows
        else:
            return


def catch_up(lake: Lake, kind: str) -> None:
    """Refresh a backlog in a step of its own, or the next run, however small, would pay for this one."""
    with runs.step(lake), current(lake, kind):
        pass


def drop(lake: Lake, gone: pa.Table) -> None:
    """Take out each `url` and `version` that is about to be forgotten. The run must be alone in the lake."""
    for kind in (FILES, WEB) if len(gone) else ():
        old = _load(lake, kind)
        old = old if _are_intact(lake, [*old.parts, *old.resting]) else Backlog(kind)
        less = partial(_without, lake, kind, gone.select(["url", "version"]))
        parts, resting = (lake.spread(less, some, _seconds(some)) for some in (old.parts, old.resting))
        _save(lake, replace(old, parts=[*filter(None, parts)], resting=[*filter(None, resting)]))


def discard(lake: Lake) -> None:
    """Have the next run start from the tables. The run must be alone in the lake."""
    for kind in (FILES, WEB):
        _save(lake, Backlog(kind))


def _refreshed(lake: Lake, old: Backlog, limits: Limits) -> Backlog:
    counts = {table: lake.count(table) for table in _COLUMNS}
    parts, resting = (old.parts, old.resting) if limits == old.limits else ([*old.parts, *old.resting], [])
    if any(counts[table] < old.counts[table] for table in counts):
        return _refreshed(lake, Backlog(old.kind), limits)
    new = [lake.file(table, number) for table in counts for number in range(old.counts[table], counts[table])]
    sizes = dict(zip(new, lake.spread(lake.row_count, new, 0.001 * len(new)), strict=True))
    is_small = sum(sizes.values()) <= ROWS_A_PART
    if limits == old.limits and is_small and not any(map(len, _inputs(lake, old.kind, new))):
        return replace(old, counts=counts)
    if not _are_intact(lake, parts):
        return _refreshed(lake, Backlog(old.kind), limits)
    sizes |= {part.name: part.rows for part in parts}
    count, seconds = max(1, math.ceil(sum(sizes.values()) / ROWS_A_PART)), _SECONDS_A_ROW * sum(sizes.values())
    lake.storage.make_folder(_folder(old.kind))
    if count == 1:
        rows = pa.concat_tables([pa.Table.from_batches([], _MARKED), *_inputs(lake, old.kind, list(sizes))])
        joined = [_join(lake, old, limits, 0, rows)]
    else:
        with slices.scratch(lake) as folder:
            groups = list(slices.grouped(sizes.items(), _PARTS_A_TASK * ROWS_A_PART))
            scattered = lake.spread(partial(_scatter, lake, old.kind, folder, count), groups, seconds)
            filled = [(number, some) for number, some in enumerate(slices.partitions(scattered, count)) if some]
            bare = Backlog(old.kind, old.counts)
            joined = lake.spread(partial(_join_slices, lake, bare, limits), filled, seconds)
    pauses = {host: until for host, until in old.pauses.items() if until > time.time()}
    for _, _, more in joined:
        pauses |= {host: max(until, pauses.get(host, 0)) for host, until in more.items()}
    parts, resting = [part for part, _, _ in joined if part], resting + [part for _, part, _ in joined if part]
    return Backlog(old.kind, counts, limits, count, parts, resting, pauses)


def _inputs(lake: Lake, kind: str, names: Sequence[str]) -> Iterator[pa.Table]:
    """Read parts and commits."""
    for name in names:
        table = name.partition("/")[0]
        # Another run, with wider limits, may have settled what rests.
        is_new = table == "sightings" or name.endswith(_RESTING)
        for rows in map(pa.table, lake.batches(name, _COLUMNS.get(table))):
            yield _marked(rows if table == INDEX else _of_kind(kind, table, rows), is_new)


def _of_kind(kind: str, table: str, rows: pa.Table) -> pa.Table:
    if table == "sightings":
        return rows.filter(pc.equal(pc.equal(rows["source"], FOLDER_SOURCE), kind == FILES))
    # A list may name a file too, but gives it no version of digits.
    is_file = pc.match_substring_regex(rows["url"], FILE_URL)
    return rows.filter(
        is_file if kind == FILES else pc.invert(pc.and_(is_file, pc.match_substring_regex(rows["version"], "^[0-9]")))
    )


def _marked(rows: pa.Table, is_new: bool) -> pa.Table:
    return conformed(rows.append_column("is_new", pa.repeat(is_new, len(rows))), _MARKED)


def _scatter(lake: Lake, kind: str, folder: str, count: int, names: list[str]) -> list[tuple[int, Slice]]:
    return slices.scatter(lake, folder, count, _inputs(lake, kind, names))


_Joined = tuple[Part | None, Part | None, dict[str, float]]


def _join_slices(lake: Lake, old: Backlog, limits: Limits, partition: tuple[int, list[Slice]]) -> _Joined:
    return _join(lake, old, limits, partition[0], slices.read(lake, partition[1], _MARKED))


def _join(lake: Lake, old: Backlog, limits: Limits, number: int, given: pa.Table) -> _Joined:
    """Write what is unsettled of one partition, and what rests. Return those parts, and the hosts' pauses."""

    def select(query: str, rows: pa.Table, **more: pa.Table) -> pa.Table:
        return duckdb_views.select(lake, query, [], given=rows, **more)

    def earlier(table: str, urls: pa.ChunkedArray) -> pa.Table:
        found = lookups.rows(lake, table, "url", urls, _COLUMNS[table], old.counts[table])
        return _marked(_of_kind(old.kind, table, found), False)

    rows = select(_UNSETTLED, given).cast(_MARKED)
    # A URL that is sighted anew may have been settled, or put to rest, long ago.
    if len(tried := earlier("downloads", rows.filter(rows["is_new"])["url"])):
        rows = select(_UNSETTLED, pa.concat_tables([rows, tried])).cast(_MARKED)
        seen = earlier("sightings", rows.filter(pc.is_in(rows["url"], tried["url"]))["url"])
        rows = select(_UNSETTLED, pa.concat_tables([rows, tried, seen]))
    if len(rows):
        rows = select(_WITH_RESTING, rows, limits=pa.Table.from_pylist([limits._asdict()]))
    awake, resting = (
        _write_part(lake, old.kind, number, rows.filter(pc.equal(rows["is_resting"], rests)), rests)
        if len(rows)
        else None
        for rests in (False, True)
    )
    return awake, resting, _pairs(select(_PAUSES, given)) if given["retry_at"].null_count < len(given) else {}


def _without(lake: Lake, kind: str, gone: pa.Table, part: Part) -> Part | None:
    rows = lake.read(part.name)
    left = duckdb_views.select(lake, "FROM given ANTI JOIN gone USING (url, version)", [], given=rows, gone=gone)
    return part if len(left) == len(rows) else _write_part(lake, kind, part.number, left, part.name.endswith(_RESTING))


def _write_part(lake: Lake, kind: str, number: int, rows: pa.Table, rests: bool) -> Part | None:
    if not len(rows):
        return None
    name = f"{_folder(kind)}/{uuid.uuid4().hex}{_RESTING * rests}"
    with lake.storage.write(name) as file, parquet_writer(file, ROWS) as writer:
        writer.write_table(conformed(rows, ROWS))
    return Part(name, number, len(rows), _pairs(duckdb_views.select(lake, _QUEUED, [], given=rows)))


def _read_part(lake: Lake, part: Part) -> pa.Table | None:
    with suppress(Damaged):
        return lake.read(part.name)
    return None


def _are_intact(lake: Lake, parts: Sequence[Part]) -> bool:
    return all(lake.spread(lambda part: _read_part(lake, part) is not None, parts, _seconds(parts) / 10))


def _seconds(parts: Sequence[Part]) -> float:
    return _SECONDS_A_ROW * sum(part.rows for part in parts)


def _pairs(rows: pa.Table) -> dict[str, Any]:
    return dict(zip(rows[0].to_pylist(), rows[1].to_pylist(), strict=True))


def _load(lake: Lake, kind: str) -> Backlog:
    if not (note := notes.read(lake, _summary(kind))):
        return Backlog(kind)
    stored = Backlog(**note)
    parts, resting = ([Part(*part) for part in some] for some in (stored.parts, stored.resting))
    return replace(stored, limits=Limits(*stored.limits), parts=parts, resting=resting)


def _save(lake: Lake, backlog: Backlog) -> None:
    parts = [part.name for part in (*backlog.parts, *backlog.resting)]
    notes.write_for_folder(lake, _summary(backlog.kind), asdict(backlog), parts)


def _folder(kind: str) -> str:
    return f"{INDEX}/backlog/{kind}"


def _summary(kind: str) -> str:
    return f"{_folder(kind)}/summary.json"

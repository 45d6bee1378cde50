"""Searches a service for keywords. This runs on the driver: each service allows one request at a time."""

import json
import time
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cache

import pyarrow as pa

from emotionet_crawler import urls
from emotionet_crawler.failures import Failure
from emotionet_crawler.sources.hits import Hit
from emotionet_crawler.sources.paging import Position, advance
from emotionet_crawler.sources.service import Api
from emotionet_jobs.cluster.tasks import Row
from emotionet_jobs.lake import duckdb_views, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.crawls import journal
from emotionet_jobs.stages.crawl.sightings import Sightings
from emotionet_jobs.terminal import progress
from emotionet_schemas.tables import SEARCHES

_NOTE_SECONDS = 5
_FAILURES_IN_A_ROW = 3


def search(lake: Lake, api: Api, keywords: Mapping[str, list[str]], limit: int, crawl_id: str) -> str | None:
    """Take every search to `limit` results. Return why, if the service failed and gave nothing."""
    name = api.service.name
    where = {"source": name, "endpoint": urls.without_secrets(api.endpoint), "crawl_id": crawl_id}
    positions = _positions(lake, api, where)
    found, failures = Sightings(lake, name, crawl_id), []
    steps: list[Row] = []
    noted, waiting, in_a_row, results = time.monotonic(), 0, 0, 0

    def note(is_last: bool) -> None:
        nonlocal waiting
        with runs.step(lake):
            journal.add(lake, "sightings", rows := found.take())  # first, or a crash would skip them for good
            journal.add(lake, "searches", as_rows(steps))
            if (waiting := waiting + len(rows)) >= journal.MOST_ROWS or is_last:
                journal.commit(lake, [lake.run])
                waiting = 0
        steps.clear()

    if api.anonymous:
        progress.say(f"Give --contact, so that {name} and other sites can reach you rather than block you")
    with api, progress.bar(f"Searching {name}", len(keywords)) as update:
        for done, (keyword, concepts) in enumerate(keywords.items(), 1):

            @cache  # the concepts of one keyword share its requests
            def continued(cursor: str, keyword: str = keyword) -> tuple[list[Hit], Position, Failure | None]:
                return advance(api, keyword, Position(**json.loads(cursor)), limit)

            failure, most = None, 0
            for concept in concepts:
                start = positions.get((keyword, concept), Position())
                hits, end, failure = continued(json.dumps(asdict(start)))
                most = max(most, end.results)
                for rank, hit in enumerate(hits, start.results + 1):
                    found.add(hit, rank, [(keyword, concept)])
                if end != start or failure:
                    steps.append(where | {"keyword": keyword, "concept": concept} | _step(end, failure))
            results += most
            failures += [failure.detail] if failure else []
            in_a_row = in_a_row + 1 if failure and not end.results else 0
            update(done)
            if in_a_row == _FAILURES_IN_A_ROW or (failure and failure.retry_at):
                break
            if time.monotonic() - noted > _NOTE_SECONDS:
                note(is_last=False)
                noted = time.monotonic()
    note(is_last=True)
    if failures and not results:
        return f"the source {name} failed: {failures[-1]}"
    progress.say(f"{name} has given {results:,} results for {len(keywords):,} keywords")
    if failures:
        progress.say(f"{name} failed on {len(failures):,} of them, which the next run continues: {failures[-1]}")
    if done < len(keywords):
        progress.say(f"{len(keywords) - done:,} keywords are left for the next run")
    return None


def as_rows(steps: list[Row]) -> pa.Table:
    """Return steps as rows of `searches`."""
    return pa.Table.from_pylist([step | {"searched_at": datetime.now(UTC)} for step in steps], SEARCHES)


def _step(end: Position, failure: Failure | None) -> Row:
    cursor = asdict(end) | ({"retry_at": failure.retry_at} if failure and failure.retry_at else {})
    status = "failed" if failure else "exhausted" if end.cursor is None else "limit"
    return {
        "cursor": json.dumps(cursor),
        "status": status,
        "detail": failure and failure.detail,
        "results": end.results,
    }


def _positions(lake: Lake, api: Api, where: Row) -> dict[tuple[str, str], Position]:
    """Return how far each search has come, and carry over any pause that the service asked for."""
    query = "FROM searches SEMI JOIN given USING (source, endpoint) ORDER BY results, status = 'exhausted', searched_at"
    positions = {}
    for row in duckdb_views.select(lake, query, ["searches"], given=pa.Table.from_pylist([where])).to_pylist():
        cursor = json.loads(row["cursor"])
        api.budget.pause(cursor.pop("retry_at", 0) - time.time())
        positions[row["keyword"], row["concept"]] = Position(**cursor)
    return positions

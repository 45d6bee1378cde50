"""Asks a lake what it holds."""

from urllib.parse import unquote

from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake


def ask(lake, query):
    rows = duckdb_views.select(lake if isinstance(lake, Lake) else Lake.open(lake), query).to_pylist()
    return [tuple(row.values()) for row in rows]


def outcomes(lake, root):
    rows = ask(lake, "SELECT url, status FROM outcomes")
    return {unquote(url.removeprefix(f"{root.as_uri()}/"), errors="replace"): status for url, status in rows}

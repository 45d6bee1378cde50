"""Counts where a lake's URLs and files went: by stage, crawl, reason and host."""

import pyarrow as pa

from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.tallies import keeping
from emotionet_jobs.terminal import formats

# Each way to count, with its tally and its value there.
GROUPS = {
    "stage": ("stages", "stage"),
    "crawl": ("stages", "crawl_id"),
    "reason": ("reasons", "detail"),
    "host": ("hosts", "coalesce(host, '(no host)')"),
}
_STAGES = "['crawl', 'filter', 'dedup', 'annotate']"


def print_status(lake: Lake, style: str, limit: int) -> None:
    """Print all counts as one table, or for a reader the `limit` largest of each kind."""
    with duckdb_views.connect(lake, []) as connection:
        for tally, counted in keeping.current(lake, "stages", "reasons", "hosts").items():
            connection.register(tally, counted)
        if style != "table":
            counts = [connection.sql(f"SELECT '{name}' AS \"by\", {_by(name)}").to_arrow_table() for name in GROUPS]
            formats.print_table(pa.concat_tables(counts), style)
            return
        totals = "SELECT status, sum(n)::BIGINT AS urls FROM stages GROUP BY ALL ORDER BY urls DESC, status"
        statuses = connection.sql(totals).to_arrow_table()
        formats.print_table(statuses, style)
        each = "".join(f", sum(n * (status = '{s}')::INT)::BIGINT AS {s}" for s in statuses["status"].to_pylist())
        for name in GROUPS if statuses.num_rows else ():
            if name == "reason":
                rows = connection.sql(f"SELECT urls, status, value AS reason FROM (SELECT {_by(name)})")
            else:
                order = f"list_position({_STAGES}, stage)" if name == "stage" else f"urls DESC, {name}"
                rows = connection.sql(
                    f"SELECT {name}, sum(n)::BIGINT AS urls{each} FROM {_counts(name)} GROUP BY 1 ORDER BY {order}"
                )
            table = rows.to_arrow_table()
            formats.print_text(["\n"])
            formats.print_table(table if name == "stage" else table.slice(0, limit), style)
            if name != "stage" and table.num_rows > limit:
                formats.print_text([f"and {table.num_rows - limit:,} more\n"])


def _counts(name: str) -> str:
    tally, value = GROUPS[name]
    return f"(SELECT {value} AS {name}, status, n FROM {tally})"


def _by(name: str) -> str:
    return f"""{name} AS value, status, sum(n)::BIGINT AS urls FROM {_counts(name)} WHERE {name} IS NOT NULL
        GROUP BY value, status ORDER BY urls DESC, value, status"""

"""A lake's views for readers: the same rows, with those that are few and costly taken from the tallies."""

from dataclasses import dataclass

import duckdb
import pyarrow as pa

from emotionet_jobs.lake import chores, duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.tallies import keeping
from emotionet_schemas.tables import REVIEWS, TABLES
from emotionet_schemas.views import reached

_TALLIED = ("placeholders", "blocked_images")


@dataclass(frozen=True)
class Views:
    definitions: dict[str, str]
    rows: dict[str, pa.Table]  # of some of them


def views_of(lake: Lake) -> Views:
    """Call this once the tables are listed, so that it knows of every image in them."""
    if not (known := keeping.at_hand(lake, *_TALLIED, "unswept")):
        return Views(duckdb_views.definitions(lake), {})
    swept = not known["unswept"].num_rows and chores.SWEEP not in chores.pending(lake)
    return Views(duckdb_views.definitions(lake, swept), {name: known[name].drop_columns("n") for name in _TALLIED})


def connect(lake: Lake) -> duckdb.DuckDBPyConnection:
    """Return a connection with the lake's tables and views as they are now."""
    connection = duckdb_views.with_tables(duckdb_views.database(), lake, list(TABLES))
    views, held = views_of(lake), {}
    for name, rows in views.rows.items():
        connection.from_arrow(rows).create(f"tallied_{name}")
        held[name] = f"FROM tallied_{name} WHERE {rows.num_rows > 0}"  # a join to nothing is left out of the plan
    return duckdb_views.define(connection, views.definitions | held)


def current_reviews(lake: Lake) -> pa.Table:
    """Return the rows of that view, which take a look at every image's id to find."""
    definitions = duckdb_views.definitions(lake)
    needed = reached("current_reviews", definitions)
    with duckdb_views.connect(lake, [table for table in TABLES if table in needed]) as connection:
        duckdb_views.define(connection, {name: query for name, query in definitions.items() if name in needed})
        return connection.table("current_reviews").to_arrow_table().cast(REVIEWS)


def hold_reviews(connection: duckdb.DuckDBPyConnection) -> None:
    """Place the reviews on their faces once, for a connection that will ask about the faces several times."""
    connection.execute("CREATE TEMP TABLE held_face_reviews AS FROM face_reviews")
    duckdb_views.define(connection, {"face_reviews": "FROM held_face_reviews"})

"""Tells how far a lake has come, and what its tallies gain from one such position to a later one."""

import sys
from collections.abc import Collection
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.index import lookups
from emotionet_jobs.lake.index.segments import ROWS_A_FILE
from emotionet_jobs.lake.tallies import dealing, sums
from emotionet_jobs.terminal import progress
from emotionet_schemas.coding import coded_aus
from emotionet_schemas.statuses import Status
from emotionet_schemas.tables import REVIEWS, conformed, tables

Rows = dict[str, pa.Table]
_BATCHED = ("annotations", "duplicates", "images", "downloads")  # file N of each is of the same batch
_OF_IMAGES = ["image_id", "duplicate_of"]
ROWS_A_PART = 150_000
_PARTS_A_SUM = 8
_DEALING_MEMORY = "500MB"
_LINKS = {"downloads": ("url", "image_id"), "duplicates": ("image_id", "duplicate_of")}


@dataclass(frozen=True)
class Position:
    """The first commits of each table, and the first rows of `reviews`, whose last file grows."""

    model_id: str | None
    commits: dict[str, int]
    reviews: int
    last_review: str  # its time, which shows whether earlier rows have gone

    def files(self, lake: Lake, table: str, start: int = 0) -> list[str]:
        return [self.file(lake, table, number) for number in range(start, self.commits[table])]

    def file(self, lake: Lake, table: str, number: int) -> str:
        return lake.file(table, number, self.model_id if table == "annotations" else None)


class Present:
    """A lake as it is now."""

    def __init__(self, lake: Lake) -> None:
        shown = lake.latest("models")
        self.lake, model_id, self.aus = lake, shown.get("model_id"), coded_aus(shown.get("aus") or ())
        self.inputs = sums.inputs(self.aus)
        self.reviews = pa.concat_tables(
            [REVIEWS.empty_table(), *(conformed(lake.read(name), REVIEWS) for name in lake.files("reviews"))]
        )
        # Downstream first: whatever a row refers to is then counted too, though a run may be committing meanwhile.
        order = ("tombstones", "video_codings", *_BATCHED, "sightings")
        commits = {table: lake.count(table, model_id if table == "annotations" else None) for table in order}
        self.position = Position(model_id, commits, len(self.reviews), self._time_of(len(self.reviews)))

    @property
    def start(self) -> Position:
        """Where every tally is nought."""
        return Position(self.position.model_id, dict.fromkeys(self.position.commits, 0), 0, "")

    def follows(self, earlier: Position) -> bool:
        """Tell whether the same model is shown, and only rows were added since."""
        now = self.position
        return (
            earlier.model_id == now.model_id
            and all(count <= now.commits[table] for table, count in earlier.commits.items())
            and earlier.reviews <= now.reviews
            and earlier.last_review == self._time_of(earlier.reviews)
        )

    def towards(self, earlier: Position, most_rows: int) -> Position:
        """Return the next stop on the way here, with at least one further commit if there is any."""
        now, then = self.position.commits, earlier.commits
        stops = {table: self._stop(table, then[table], most_rows) for table in ("sightings", "tombstones")}
        first = min((then[table] for table in _BATCHED if then[table] < now[table]), default=now["downloads"])
        stops |= dict.fromkeys(_BATCHED, self._stop("downloads", first, most_rows))
        commits = {table: max(then[table], min(count, stops.get(table, count))) for table, count in now.items()}
        return replace(self.position, commits=commits)

    def recount(self, names: Collection[str]) -> pa.Table:
        """Count tallies from all rows."""
        lake, now = self.lake, self.position
        size = max(sum(map(lake.row_count, now.files(lake, table))) for table in ("sightings", "downloads"))
        if (count := min(1 + size // ROWS_A_PART, dealing.MOST_PARTS)) == 1:
            return self._count(self._between(self.start, now), now, names)
        connection, counted = duckdb_views.spilling(_DEALING_MEMORY), []
        for table in self.inputs:
            duckdb_views.register(connection, lake, table, now.files(lake, table))
        with progress.bar("Counting the lake", count) as update:
            for done, rows in enumerate(dealing.parts(connection, self.inputs, count), 1):
                counted.append(self._count(rows, now, names))
                counted = counted if done % _PARTS_A_SUM else [sums.total(counted)]
                update(done)
        return sums.total(counted)

    def gain(self, earlier: Position, later: Position, names: Collection[str]) -> pa.Table:
        """Count the families that the commits between two positions touch, after those and before."""
        added, reviewed = self._between(earlier, later), self.reviews["image_id"][earlier.reviews : later.reviews]
        before = _families(self.lake, self.inputs, earlier, added, reviewed)
        after = {table: pa.concat_tables([before[table], rows]) for table, rows in added.items()}
        gained = self._count(after, later, names)
        if not any(rows.num_rows for rows in before.values()):
            return gained
        lost = self._count(before, earlier, names)
        return sums.total([gained, lost.set_column(lost.num_columns - 1, "n", pc.negate(lost["n"]))])

    def _between(self, earlier: Position, later: Position) -> Rows:
        return {
            table: _read(self.lake, schema, later.files(self.lake, table, earlier.commits[table]))
            for table, schema in self.inputs.items()
        }

    def _count(self, families: Rows, position: Position, names: Collection[str]) -> pa.Table:
        reviews, stored = self.reviews[: position.reviews], tables(self.aus)
        reviews = reviews.filter(pc.is_in(reviews["image_id"], families["annotations"]["image_id"].combine_chunks()))
        shown = pa.table({"model_id": pa.array([position.model_id], pa.string()), "sequence": [0]})
        small = {"reviews": reviews, "models": shown, "study": pa.Table.from_batches([], stored["study"])}
        # A family may be of any size, so this has the usual limit on memory.
        with duckdb_views.database().execute("SET threads = 2") as connection:
            for table, rows in (families | small).items():
                connection.register(table, _padded(rows, stored[table]))
            return sums.count(connection, names, self.aus, reviews.num_rows > 0)

    def _time_of(self, reviews: int) -> str:
        return str(self.reviews["reviewed_at"][reviews - 1].value) if reviews else ""

    def _stop(self, table: str, stop: int, rows: int) -> int:
        while stop < self.position.commits[table] and rows > 0:
            rows, stop = rows - ROWS_A_FILE - self.lake.row_count(self.lake.file(table, stop)), stop + 1
        return stop if stop < self.position.commits[table] else sys.maxsize


def _families(
    lake: Lake, inputs: dict[str, pa.Schema], earlier: Position, added: Rows, reviewed: pa.ChunkedArray
) -> Rows:
    """Return the rows before a position that are of one family with an added row, or with a reviewed image."""

    def look_up(table: str, column: str, keys: pa.Array) -> pa.Table:
        return lookups.rows(lake, table, column, keys, inputs[table].names, earlier.commits[table])

    found: Rows = {table: pa.Table.from_batches([], inputs[table]) for table in _LINKS}
    urls = images = pa.array([], pa.string())
    forgotten = added["tombstones"].filter(pc.equal(added["tombstones"]["kind"], "image"))["value"]
    new_urls, new_images = _keys(added, ["url"], urls), _keys(added, _OF_IMAGES, images, reviewed, forgotten)
    while len(new_urls) or len(new_images):
        linked = {}
        for table, (first, second) in _LINKS.items():
            # A row is taken by its first column. Its second only tells which rows to take in the next round.
            rows = look_up(table, first, new_urls if first == "url" else new_images)
            found[table] = pa.concat_tables([found[table], rows])
            linked[table] = pa.concat_tables([rows, look_up(table, second, new_images)])
        urls, images = pa.concat_arrays([urls, new_urls]), pa.concat_arrays([images, new_images])
        new_urls, new_images = _keys(linked, ["url"], urls), _keys(linked, _OF_IMAGES, images)

    def of_images(table: str, files: list[str]) -> pa.Table:
        return lookups.among(lake, files, "image_id", images, inputs[table])

    batches = lookups.commits(lake, "images", "image_id", images, earlier.commits["annotations"])
    found["images"] = look_up("images", "image_id", images)
    any_video = Status.VIDEO in found["images"]["status"].unique().to_pylist()
    return found | {
        "sightings": look_up("sightings", "url", urls),
        "tombstones": look_up("tombstones", "value", images),
        "annotations": of_images("annotations", [earlier.file(lake, "annotations", number) for number in batches]),
        "video_codings": of_images("video_codings", earlier.files(lake, "video_codings") if any_video else []),
    }


def _keys(found: Rows, columns: list[str], known: pa.Array, *more: pa.ChunkedArray) -> pa.Array:
    """Return the values in these columns that are not yet known."""
    held = [*more, *(rows[name] for rows in found.values() for name in columns if name in rows.column_names)]
    keys = pa.chunked_array([chunk for column in held for chunk in column.chunks], pa.string()).unique().drop_null()
    return keys.filter(pc.invert(pc.is_in(keys, known)))


def _read(lake: Lake, schema: pa.Schema, files: list[str]) -> pa.Table:
    parts = (conformed(lake.read(name, schema.names), schema) for name in files)
    return pa.concat_tables([pa.Table.from_batches([], schema), *parts])


def _padded(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Add the columns that the views name and no tally needs. Those of a type share their nulls."""
    nulls = {kind: pa.nulls(rows.num_rows, kind) for kind in set(schema.types)}
    given = dict(zip(rows.column_names, rows.columns, strict=True))
    return pa.table({column.name: given.get(column.name, nulls[column.type]) for column in schema})

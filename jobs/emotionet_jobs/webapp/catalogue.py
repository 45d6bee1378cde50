"""A lake's faces, held in DuckDB's memory so that a filter answers at once, and kept abreast of the lake."""

import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa

from emotionet_jobs.analysis import query
from emotionet_jobs.analysis.abilities import Abilities
from emotionet_jobs.analysis.query import Query
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_schemas.facs import au_column
from emotionet_schemas.statuses import Verdict
from emotionet_schemas.tables import REVIEWS, conformed
from emotionet_schemas.views import CONCEPT_WORD, views

_LISTS_KEPT, _FACES_KEPT, _WORDS_OFFERED = 6, 5000, 300
_LOADING_SHARE = 0.05  # of the time, while a job keeps adding faces
_GROWING, _DECISIVE = ("annotations", "sightings"), ("models", "tombstones")
_UNUSED = ("_intensity", "_score", "url", "crawl_id", "viola_jones")
# Which faces to list: the rows to take them from, and a condition.
STATES = {
    "all": ("current_annotations", "NOT drawing"),
    "unreviewed": ("current_annotations", "NOT drawing AND NOT reviewed"),
    "reviewed": ("current_annotations", "reviewed"),
    "drawing": ("current_annotations", "drawing"),
    "rejected": (
        "(SELECT *, true AS reviewed FROM model_annotations)",
        f"face_id IN (SELECT face_id FROM current_reviews WHERE verdict = '{Verdict.REJECT}')",
    ),
}
_WORDS = f"""
    SELECT word FROM (
        SELECT coalesce({CONCEPT_WORD}, keyword) AS word, n
        FROM (SELECT concept, keyword, count(*) AS n FROM image_sightings WHERE NOT placeholder GROUP BY ALL)
    ) WHERE word IS NOT NULL GROUP BY word ORDER BY sum(n) DESC, word LIMIT {_WORDS_OFFERED}
"""
_REVIEWS_OF_GIVEN = """
    WITH reviews AS (FROM main.reviews SEMI JOIN given USING (image_id) WHERE audit IS NULL)
    FROM ({}) ORDER BY sequence
"""

Face = dict[str, Any]  # the model's row, with `reviews`: each coder's last word, the latest last
Files = dict[str, set[tuple[str, int, int]]]


@dataclass(frozen=True)
class Listing:
    """The answer to a filter as it first stood, so that reviewing its faces does not shift its pages."""

    table: str
    title: str
    count: int
    emotions: list[tuple[str, int]]
    aus: dict[int, int]


class Catalogue:
    """Threads may share it."""

    def __init__(self, lake: Lake) -> None:
        self.lake, self._turn = lake, threading.RLock()
        self._seen: dict[str, Face] = {}
        self._held: Files = {}  # the files that were loaded
        self._reviews: dict[str, pa.Table] = {}  # by file
        self._overruled = False  # whether the views have all of those
        self._due = 0.0  # when new faces are next worth loading
        self._load(self._files())

    @contextmanager
    def reading(self, whole: bool = False) -> Iterator[duckdb.DuckDBPyConnection]:
        """Yield the views, without anything forgotten and with every row of `reviews`.

        A question about the `whole` lake also needs its new faces, and the views that are made from the reviews.
        """
        with self._turn:
            files, held = self._files(), self._held
            changed = any(not held[t] <= files[t] for t in _GROWING) or any(held[t] != files[t] for t in _DECISIVE)
            if changed or (whole and time.monotonic() > self._due and any(held[t] != files[t] for t in _GROWING)):
                self._held = {table: {("", 0, 0)} for table in files}  # in case the loading fails
                self.model.connection.close()
                self._load(files)
            elif held["reviews"] != files["reviews"] or self._has_grown_unseen():
                self._load_reviews(files)
            if whole and not self._overruled:
                self._overrule()
            yield self.model.connection

    def select(self, wanted: Query, state: str, doubtful_first: bool) -> Listing:
        with self.reading(whole=True) as connection:
            condition, posterior, title = query.selection(self.model, wanted)
            # How many of a face's AUs the model itself expects to be wrong.
            probs = (f"{au_column(au)}_prob" for au in self.model.aus)
            doubt = " + ".join(f"coalesce(0.5 - abs({prob} - 0.5), 0)" for prob in probs) if doubtful_first else "0"
            (rows, in_state), table = STATES[state], f"list_{uuid.uuid4().hex}"
            connection.execute(f"""
                CREATE TEMP TABLE {table} AS
                SELECT face_id, {doubt} AS doubt, {posterior or "NULL::FLOAT"} AS posterior, width AS size, emotion, aus
                FROM {rows} a WHERE {in_state} AND {condition}
            """)
            emotions = connection.sql(f"SELECT emotion, count(*) FROM {table} GROUP BY 1 ORDER BY 2 DESC, 1").fetchall()
            aus = connection.sql(f"SELECT au, count(*) FROM (SELECT unnest(aus) AS au FROM {table}) GROUP BY 1")
            count, named = sum(n for _, n in emotions), [pair for pair in emotions if pair[0]]
            self._lists.append(Listing(table, title, count, named, dict(aus.fetchall())))
            connection.execute(f"ALTER TABLE {table} DROP aus; ALTER TABLE {table} DROP emotion")
            if len(self._lists) > _LISTS_KEPT:
                connection.execute(f"DROP TABLE {self._lists.popleft().table}")
            return self._lists[-1]

    def listing(self, table: str) -> Listing | None:
        """Return an earlier answer, if it is still kept. Call this while `reading`, as `page` too."""
        return next((listing for listing in self._lists if listing.table == table), None)

    def page(self, listing: Listing, start: int, size: int) -> list[Face]:
        best = f"FROM {listing.table} ORDER BY doubt DESC, {query.RANKING} LIMIT {size} OFFSET {start}"
        posteriors = dict(self.model.connection.sql(f"SELECT face_id, posterior {best}").fetchall())
        return [face | {"posterior": posteriors[face["face_id"]]} for face in self.faces(list(posteriors))]

    def faces(self, face_ids: Sequence[str], probs: bool = False) -> list[Face]:
        """Return those of these faces that the lake has, in the same order."""
        with self.reading() as connection:
            connection.register("given", pa.table({"face_id": pa.array(face_ids, pa.string())}))
            # By row number, so that one face's many columns need no scan.
            places = connection.sql("SELECT rowid FROM held_annotations SEMI JOIN given USING (face_id)").fetchall()
            numbers = ", ".join(str(place) for (place,) in places) or "NULL"
            columns = "*" if probs else "COLUMNS(lambda name: NOT regexp_matches(name, '_prob|_likelihood'))"
            rows = connection.sql(f"SELECT {columns} FROM held_annotations WHERE rowid IN ({numbers})").to_arrow_table()
            found = {row["face_id"]: row | {"reviews": []} for row in rows.to_pylist()}
            connection.register("given", rows.select(["image_id"]))
            reviews = connection.sql(_REVIEWS_OF_GIVEN.format(self._sql["face_reviews"])).to_arrow_table()
            for review in reviews.to_pylist():
                if review["face_id"] in found:
                    found[review["face_id"]]["reviews"].append(review)
            self._seen = (self._seen if len(self._seen) < _FACES_KEPT else {}) | found
            return [found[face_id] for face_id in face_ids if face_id in found]

    def as_last_shown(self, face_id: str) -> Face | None:
        """Return a face without waiting for anyone's query, if it has been on a page lately."""
        return self._seen.get(face_id) or next(iter(self.faces([face_id])), None)

    def _files(self) -> Files:
        return {
            table: {(entry.base_name, entry.size, entry.mtime_ns) for entry in self.lake.storage.entries(table)}
            for table in (*_GROWING, *_DECISIVE, "reviews")
        }

    def _has_grown_unseen(self) -> bool:
        """S3 gives a file's time to the second, and one more review need not change its size."""
        if self.lake.storage.is_local or not self._reviews:
            return False
        name, rows = list(self._reviews.items())[-1]
        return bool(self.lake.read(name, ["sequence"]).num_rows != rows.num_rows)

    def _load(self, files: Files) -> None:
        started, connection = time.monotonic(), duckdb_views.connect(self.lake)
        connection.execute("SET preserve_insertion_order = false")
        names = connection.view("model_annotations").columns
        used = ", ".join(name for name in names if not name.endswith(_UNUSED))
        blanks = "".join(f", NULL AS {name}" for name in names if name.endswith(_UNUSED))
        _hold(connection, "annotations", f"SELECT {used} FROM model_annotations", blanks)
        connection.execute("CREATE OR REPLACE TEMP VIEW model_annotations AS FROM annotations")
        _hold(connection, "image_sightings", "SELECT image_id, placeholder, concept, keyword FROM image_sightings")
        _hold(connection, "concepts", "FROM concepts")
        self.model, self.aus = Abilities(connection), self.lake.aus()
        self.emotions = self.model.emotions  # for those who do not wait for the connection
        self.words = [word for (word,) in connection.sql(_WORDS).fetchall()]
        self._lists: deque[Listing] = deque()
        self._seen, self._reviews, self._held = {}, {}, files
        self._load_reviews(files)
        self._due = started + (time.monotonic() - started) / _LOADING_SHARE

    def _load_reviews(self, files: Files) -> None:
        """Read the files that have changed, which after a save is one."""
        unchanged = {f"reviews/{name}" for name, *_ in files["reviews"] & self._held["reviews"]}
        unchanged &= set(list(self._reviews)[:-1])
        self._reviews = {
            name: self._reviews[name] if name in unchanged else conformed(self.lake.read(name), REVIEWS)
            for name in self.lake.files("reviews")
        }
        self.model.connection.register("reviews", pa.concat_tables([REVIEWS.empty_table(), *self._reviews.values()]))
        self._sql, self._overruled = views(self.aus, bool(self._reviews)), False
        self._held = self._held | {"reviews": files["reviews"]}

    def _overrule(self) -> None:
        connection = self.model.connection
        for view in ("face_reviews", "current_reviews"):
            _hold(connection, view, self._sql[view])
        connection.execute(f"CREATE OR REPLACE TEMP VIEW current_annotations AS {self._sql['current_annotations']}")
        self._overruled = True


def _hold(connection: duckdb.DuckDBPyConnection, view: str, rows: str, more_columns: str = "") -> None:
    """Let a view, and so all that use it, read these rows from memory."""
    connection.execute(f"CREATE OR REPLACE TEMP TABLE held_{view} AS {rows}")
    connection.execute(f"CREATE OR REPLACE TEMP VIEW {view} AS SELECT *{more_columns} FROM held_{view}")

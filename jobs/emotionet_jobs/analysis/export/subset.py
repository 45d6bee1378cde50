"""Chooses, among the faces that match a query, those that an export holds, and their order."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import duckdb

from emotionet_jobs.analysis import narrowing, terms
from emotionet_jobs.analysis.query import RANKING, Matches, Query
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import BASIC_EMOTIONS, EMOTIONS, NEUTRAL

# What ranks the faces of a category when the query asks for no AU or emotion.
_SURENESS = {
    "emotion": "emotion_prob",
    "basic_emotion": f"CASE basic_emotion {' '.join(f'WHEN {name!r} THEN {name}_prob' for name in BASIC_EMOTIONS)} END",
}


@dataclass(frozen=True)
class Subset:
    """The steps that follow the filters, in the order in which they apply."""

    where: str | None = None
    sql: str | None = None
    one_per_photo: bool = False
    per_category: int | None = None
    category: str | None = None  # a column of `expressions`; `emotion` if none is named
    limit: int | None = None

    @property
    def column(self) -> str:
        return (self.category or "emotion").strip().lower().replace("-", "_")

    def in_words(self) -> Iterator[str]:
        if self.where is not None:
            yield f"where {self.where}"
        if self.sql is not None:
            yield f"among {self.sql}"
        if self.one_per_photo:
            yield "the best face of each photo"
        if self.per_category:
            yield f"the best {self.per_category:,} of each {self.column}"
        if self.limit:
            yield f"at most {self.limit:,} faces"

    def shortfall(self, query: Query, counts: Counter[Any]) -> list[tuple[Any, int]]:
        """Return the categories that have too few faces, with the emotions that were wanted and have none."""
        if not self.per_category or self.limit:
            return []
        wanted = {
            "emotion": [terms.emotion(text) for text in query.emotions] or [NEUTRAL, *EMOTIONS],
            "prototype": [terms.emotion(text) for text in query.prototypes] or [NEUTRAL, *EMOTIONS],
            "basic_emotion": [terms.basic_emotion(text) for text in query.basic_emotions] or BASIC_EMOTIONS,
        }
        every = dict.fromkeys(wanted.get(self.column, ()), 0) | counts
        return [(name, count) for name, count in every.items() if count < self.per_category]


def choose(matches: Matches, subset: Subset, shuffle: int | None = None) -> int:
    """Choose the faces and return their number. The best faces come first, unless there is a seed to `shuffle`."""
    connection, rows, order = matches.connection, "FROM matches", RANKING
    for option, statement in _statements(subset):
        _answer(connection, option, statement)
        rows = f"FROM ({rows}) SEMI JOIN asked_{option} USING (face_id)"
    if subset.per_category:
        column = _category(matches, subset.column)
        posterior = f"coalesce(posterior, {_SURENESS.get(column, 'NULL')})"
        rows = f"""
            SELECT m.* REPLACE ({posterior} AS posterior), e.{column} AS category
            FROM ({rows}) m JOIN expressions e USING (face_id) WHERE category IS NOT NULL
        """
    elif subset.category is not None:
        raise UserError("--category needs --per-category N")
    if subset.one_per_photo:
        rows = f"FROM ({rows}) QUALIFY row_number() OVER (PARTITION BY image_id ORDER BY {RANKING}) = 1"
    if subset.per_category:
        turn = f"row_number() OVER (PARTITION BY category ORDER BY {RANKING})"
        rows = f"SELECT *, {turn} AS turn FROM ({rows}) QUALIFY turn <= {min(subset.per_category, matches.count)}"
        order = f"turn, {order}"  # so that a limit keeps the balance
    if subset.limit:
        rows = f"FROM ({rows}) ORDER BY {order} LIMIT {min(subset.limit, matches.count)}"
    if shuffle is not None:
        order = f"md5_number_upper('{shuffle}' || face_id), face_id"
    return narrowing.choose(connection, rows, order)


def _statements(subset: Subset) -> Iterator[tuple[str, str]]:
    if subset.where is not None:
        yield "where", f"SELECT face_id FROM expressions WHERE {subset.where}"
    if subset.sql is not None:
        yield "sql", subset.sql


def _answer(connection: duckdb.DuckDBPyConnection, option: str, statement: str) -> None:
    """Make a table of the ids that the user's SQL gives."""
    try:
        if [one.type for one in connection.extract_statements(statement)] != [duckdb.StatementType.SELECT]:
            raise UserError(f"--{option} takes one {'SELECT' if option == 'sql' else 'condition'}, and nothing else")
        answer = connection.sql(statement)
        if "face_id" not in map(str.lower, answer.columns):
            raise UserError(f"--{option} must give a column face_id, and gives {', '.join(answer.columns[:10])}")
        answer.project("face_id::TEXT AS face_id").create(f"asked_{option}")
    except duckdb.Error as error:
        cause = " ".join(str(error).partition("\n\n")[0].split())
        raise UserError(f"--{option} is DuckDB's SQL, and failed: {cause[:500]}") from None


def _category(matches: Matches, name: str) -> str:
    faces = matches.connection.view("expressions")
    single = [column for column, kind in zip(faces.columns, faces.types, strict=True) if kind.id != "list"]
    if name in faces.columns and name not in single:
        raise UserError(f"--category takes a column with one value for each face, and {name} is a list")
    if name not in single:
        raise terms.unknown(name, "a column of expressions", single)
    if name in ("emotion", "basic_emotion", "prototype") and not matches.model.emotions:
        raise UserError("this lake was annotated with --no-emotions: name another --category, such as au12")
    return name

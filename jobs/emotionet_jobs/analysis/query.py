"""Finds and ranks faces in DuckDB, from the views that Spark uses."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import duckdb
import pyarrow as pa

from emotionet_crawler.vocabulary import concepts
from emotionet_crawler.vocabulary.synset import plain
from emotionet_jobs.analysis import narrowing, terms
from emotionet_jobs.analysis.abilities import Abilities
from emotionet_jobs.analysis.terms import AuTerm
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.tallies import shortcuts
from emotionet_schemas.coding import coded_aus
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import AUS, EMOTIONS, INTENSITIES, au_column
from emotionet_schemas.views import PREFERENCE, PROTOTYPE

RANKING = "posterior DESC, size DESC, face_id"

# Each stored concept, with its lemmas and its lineage.
Concepts = list[tuple[str, list[str], list[str]]]


@dataclass(frozen=True)
class Query:
    """What to look for, in the user's words. A face must have all the AUs, and one of each other kind."""

    emotions: Sequence[str] = ()
    aus: Sequence[str] = ()
    concepts: Sequence[str] = ()
    crawls: Sequence[str] = ()
    licences: Sequence[str] = ()
    max_yaw: float | None = None
    max_pitch: float | None = None
    max_roll: float | None = None
    min_size: int | None = None
    top_third: bool = False
    basic_emotions: Sequence[str] = ()
    prototypes: Sequence[str] = ()
    hidden: Sequence[str] = ()
    reviewed: bool = False


@dataclass(frozen=True)
class Matches:
    """The faces that answer a query."""

    connection: duckdb.DuckDBPyConnection
    model: Abilities
    count: int
    title: str  # the query in plain words
    ranked: bool  # by a posterior, which a query with no AU or emotion lacks
    views: dict[str, str]  # the SQL of each

    def rows(self, columns: str = "e.*", limit: int | None = None, crops: bool = False) -> pa.RecordBatchReader:
        """Stream the best faces first, with the pointer to each crop if asked for.

        `columns` may use `posterior`, and `e` for `expressions`. Read the stream before asking for another.
        """
        total = min(self.count, limit or self.count)
        narrowing.choose(self.connection, f"FROM matches ORDER BY {RANKING} LIMIT {total}", RANKING)
        return narrowing.chosen_rows(self.connection, self.views, columns, crops)

    def summary(self, limit: int) -> pa.Table:
        """Return the best faces in the few columns that a reader wants, none of which needs the sightings."""
        # Each AU that is present, as coders write it: 12C.
        codes = (
            f"if(list_contains(aus, {au}), concat({au}, '{INTENSITIES}'[{au_column(au)}]), NULL)"
            for au in coded_aus(self.model.aus)
        )
        columns = ["posterior"] * self.ranked + ["emotion"] * self.model.emotions
        columns += [f"concat_ws('+', {', '.join(codes)}) AS aus", "hidden", "face_id", "url"]
        best = f"FROM matches ORDER BY {RANKING} LIMIT {min(limit, self.count)}"
        faces = f"current_annotations JOIN ({best}) USING (face_id)"
        rows = self.connection.sql(f"SELECT {', '.join(columns)} FROM {faces} ORDER BY {RANKING}").to_arrow_table()
        return rows if any(rows["hidden"].to_pylist()) else rows.drop_columns("hidden")


class Selection(NamedTuple):
    """A query in SQL over `current_annotations a`."""

    condition: str
    posterior: str  # empty with no AU or emotion
    title: str


@contextmanager
def matching(lake: Lake, query: Query) -> Iterator[Matches]:
    """Yield the answer to a query. A name that means nothing, or that the lake's model lacks, raises `UserError`."""
    with shortcuts.connect(lake) as connection:
        shortcuts.hold_reviews(connection)
        model = Abilities(connection)
        condition, posterior, title = selection(model, query)
        connection.execute(f"""
            CREATE TEMP TABLE matches AS
            SELECT face_id, image_id, {posterior or "NULL::FLOAT"} AS posterior, width AS size
            FROM current_annotations a WHERE NOT drawing AND {condition}
        """)
        count = len(connection.table("matches"))
        yield Matches(connection, model, count, title, bool(posterior), duckdb_views.definitions(lake))


def selection(model: Abilities, query: Query) -> Selection:
    wanted = _Expression(
        [terms.emotion(text) for text in query.emotions],
        [terms.basic_emotion(text) for text in query.basic_emotions],
        [terms.emotion(text) for text in query.prototypes],
        [term for text in query.aus for term in terms.au_terms(text)],
    )
    # A coder may code an AU that the model lacks.
    model.require_aus(term.au for term in wanted.aus if not (query.reviewed and term.au in AUS))
    model.require_emotions(wanted.emotions, wanted.basic, wanted.prototypes)
    tests = [*_expression_tests(wanted), *([_top_third(wanted, model)] if query.top_third else [])]
    tests += [*_origin_tests(model.connection, query), *_view_tests(query, model)]
    condition = " AND ".join(f"({condition})" for condition, _ in tests) or "true"
    return Selection(condition, _posterior(wanted, model), "; ".join(words for _, words in tests) or "all faces")


def stored_concepts(connection: duckdb.DuckDBPyConnection) -> Concepts:
    return connection.sql("SELECT concept, lemmas, lineage FROM concepts").fetchall()


def senses(word: str, stored: Concepts) -> list[str]:
    """Take a word for a feeling, else for another concept of this lake."""
    spelt = plain(word)
    return concepts.concepts_of(word) or [name for name, lemmas, _ in stored if spelt in map(plain, [name, *lemmas])]


def with_hyponyms(roots: Sequence[str], stored: Concepts) -> list[str]:
    return [name for name, _, lineage in stored if not set(roots).isdisjoint(lineage)]


def literals(texts: Iterable[str]) -> str:
    """Return texts as a list for DuckDB's SQL."""
    return f"({', '.join(str(duckdb.ConstantExpression(text)) for text in texts) or 'NULL'})"


# Each test is a condition on `current_annotations`, and the same in words.
Test = tuple[str, str]


class _Expression(NamedTuple):
    emotions: list[str]
    basic: list[str]
    prototypes: list[str]
    aus: list[AuTerm]


def _expression_tests(wanted: _Expression) -> Iterator[Test]:
    for column, words, names in (
        ("emotion", "", wanted.emotions),
        ("basic_emotion", "basic emotion ", wanted.basic),
        (PROTOTYPE, "prototype ", wanted.prototypes),
    ):
        if names:
            yield f"{column} IN {literals(names)}", words + " or ".join(names)
    for term in wanted.aus:
        # A model that was trained on presence alone lists an AU but does not grade it. A hidden AU is null, not 0.
        graded = f"{au_column(term.au)} {'>=' if term.at_least else '='} {term.level}"
        yield f"list_contains(aus, {term.au})" if term.level is None else graded, str(term)


def _top_third(wanted: _Expression, model: Abilities) -> Test:
    """An emotion that is read off Table 1 is as sure as its AUs. One that was learnt has a probability of its own."""

    def of_row(column: str, name: str) -> list[str]:
        return [f"({column} <> '{name}' OR {_surest_au(au)})" for au in EMOTIONS.get(name, ())]

    def learnt(column: str, name: str, prob: str) -> list[str]:
        detected = f"{column} = '{name}'"
        return [f"(NOT {detected} OR {_surest(prob, detected)})"]

    surest = [_surest_au(term.au) for term in wanted.aus if term.level != 0]
    for name in wanted.emotions:
        surest += learnt("emotion", name, "emotion_prob") if model.looks else of_row("emotion", name)
    for name in wanted.basic:
        surest += learnt("basic_emotion", name, f"{name}_prob")
    for name in wanted.prototypes:
        surest += of_row(PROTOTYPE, name)
    if not surest:
        raise UserError("--top-third ranks detections, so it needs an --au or an --emotion with AUs")
    return f"reviewed OR {' AND '.join(surest)}", "top third of detections"


def _surest_au(au: int) -> str:
    return _surest(f"{au_column(au)}_likelihood", f"list_contains(aus, {au})")


def _surest(rank: str, detected: str) -> str:
    return f"""{rank} >= (
        SELECT percentile_disc(1 / 3) WITHIN GROUP (ORDER BY {rank} DESC)
        FROM current_annotations WHERE NOT drawing AND {detected}
    )"""


def _posterior(wanted: _Expression, model: Abilities) -> str:
    """Return the probability that a face shows what was asked for, taking the parts of the query to be independent."""

    def support(name: str) -> str:
        probs = ", ".join(f"{au_column(au)}_prob" for au in EMOTIONS.get(name, model.aus))
        return f"least({probs})" if name in EMOTIONS else f"1 - greatest({probs})"

    factors = {f"({'1 - ' if term.level == 0 else ''}{au_column(term.au)}_prob)" for term in wanted.aus}
    if wanted.emotions:
        factors.add("emotion_prob")
    elif wanted.basic:
        factors.add(_case("basic_emotion", {name: f"{name}_prob" for name in wanted.basic}))
    if wanted.prototypes:
        factors.add(_case(PROTOTYPE, {name: support(name) for name in wanted.prototypes}))
    return " * ".join(sorted(factors))


def _case(column: str, values: dict[str, str]) -> str:
    cases = " ".join(f"WHEN '{name}' THEN {value}" for name, value in values.items())
    return f"CASE {column} {cases} END"


def _origin_tests(connection: duckdb.DuckDBPyConnection, query: Query) -> Iterator[Test]:
    if query.concepts:
        conditions, words = zip(*(_concept_test(connection, word) for word in query.concepts), strict=True)
        seen = f"SELECT image_id FROM image_sightings WHERE NOT placeholder AND ({' OR '.join(conditions)})"
        yield f"image_id IN ({seen})", " or ".join(words)
    if query.licences:
        known = _column(connection, "SELECT licence FROM sightings UNION SELECT licence FROM current_study")
        wanted = sorted({name for text in query.licences for name in terms.licences(text, known)})
        # As `image_origins` chooses, but by a window, which can spill to the disk.
        licensed = f"""
            SELECT image_id FROM image_sightings s WHERE same_bytes AND licence IS NOT NULL
            QUALIFY row_number() OVER (PARTITION BY image_id ORDER BY {PREFERENCE}) = 1
                AND licence IN {literals(wanted)}
        """
        yield f"image_id IN ({licensed})", f"licence {' or '.join(wanted)}"
    if query.crawls:
        known = _column(connection, "SELECT DISTINCT crawl_id FROM sightings")
        if wrong := [crawl for crawl in query.crawls if crawl not in known]:
            raise terms.unknown(wrong[0], "a crawl in this lake", known)
        yield f"crawl_id IN {literals(query.crawls)}", f"crawl {' or '.join(query.crawls)}"


def _concept_test(connection: duckdb.DuckDBPyConnection, word: str) -> Test:
    """A word that is no concept is taken for a keyword, such as a folder's name."""
    spelt, stored = plain(word), stored_concepts(connection)
    roots = senses(word, stored)
    if not roots:
        keywords = _column(connection, "SELECT DISTINCT keyword FROM sightings")
        if same := [key for key in keywords if key == word or (spelt and plain(key) == spelt)]:
            return f"keyword IN {literals(same)}", f"keyword {word}"
        try:
            roots = concepts.resolve(word[: terms.LONGEST_NAME])
        except UserError:
            lemmas = (lemma for _, lemmas, _ in stored for lemma in lemmas)
            if close := terms.close(word, [*keywords, *lemmas]):
                raise terms.unknown(word, "a concept or keyword", [], close) from None
            raise
    return f"concept IN {literals(with_hyponyms(roots, stored))}", f"concept {' or '.join(roots)}"


def _view_tests(query: Query, model: Abilities) -> Iterator[Test]:
    if parts := [terms.part(text) for text in query.hidden]:
        model.require_hidden()
        conditions = ("hidden = []" if part == terms.NO_PART else f"list_contains(hidden, '{part}')" for part in parts)
        yield " OR ".join(conditions), f"{' or '.join(parts).replace(terms.NO_PART, 'nothing')} hidden"
    for angle, most in {"yaw": query.max_yaw, "pitch": query.max_pitch, "roll": query.max_roll}.items():
        if most is not None:
            if not 0 <= most <= 180:
                raise UserError(f"--max-{angle} takes degrees from 0 to 180, not {most:g}")
            yield f"abs({angle}) <= {most}::DOUBLE", f"{angle} within {most:g}°"
    if query.min_size is not None:
        yield f"least(width, height) >= {query.min_size}", f"at least {query.min_size} pixels"
    if query.reviewed:
        yield "reviewed", "reviewed"


def _column(connection: duckdb.DuckDBPyConnection, query: str) -> list[str]:
    return sorted(value for (value,) in connection.sql(query).fetchall() if value is not None)

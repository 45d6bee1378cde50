"""Finds and ranks faces in DuckDB, from the views that Spark uses."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain

import duckdb
import pyarrow as pa

from emotionet_crawler.vocabulary import concepts
from emotionet_crawler.vocabulary.synset import plain
from emotionet_jobs.analysis import terms
from emotionet_jobs.analysis.terms import AuTerm
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import AUS, EMOTIONS, INTENSITIES, au_column
from emotionet_schemas.tables import POINTER
from emotionet_schemas.views import AUS_ONLY, views

_BATCH_ROWS = 8192
_FACES_AT_ONCE = 150_000  # DuckDB cannot spill the lists of words that it gathers
_RANKING = "posterior DESC, size DESC, face_id"
# Each AU that is present, as coders write it: 12C.
_CODES = ", ".join(f"if(list_contains(aus, {au}), concat({au}, '{INTENSITIES}'[{au_column(au)}]), NULL)" for au in AUS)

# The views again, over only those rows of the tables that bear on the chosen faces. DuckDB would otherwise gather
# the words and credit of every image in the lake.
_NARROWED = f"""
    WITH annotations AS (SELECT * FROM main.annotations WHERE face_id IN (SELECT face_id FROM chosen)),
    duplicates AS (SELECT * FROM main.duplicates WHERE duplicate_of IN (SELECT image_id FROM chosen)),
    downloads AS MATERIALIZED (
        SELECT url, version, host, image_id, status FROM main.downloads
        WHERE image_id IN (SELECT image_id FROM chosen UNION ALL SELECT image_id FROM duplicates)
    ),
    sightings AS (SELECT * FROM main.sightings WHERE url IN (SELECT url FROM downloads)),
    {", ".join(f"{name} AS ({views()[name]})" for name in ("current_annotations", "image_sightings", "image_origins"))},
    expressions AS ({views()["expressions"]})
"""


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


@dataclass(frozen=True)
class Matches:
    """The faces that answer a query."""

    connection: duckdb.DuckDBPyConnection
    count: int
    title: str  # the query in plain words
    ranked: bool  # by a posterior, which a query with no AU or emotion lacks

    def rows(self, columns: str = "e.*", limit: int | None = None, crops: bool = False) -> pa.RecordBatchReader:
        """Stream the best faces first, with the pointer to each crop if asked for.

        `columns` may use `posterior`, and `e` for `expressions`. Read the stream before asking for another.
        """
        total = min(self.count, limit or self.count)
        self.connection.execute(f"CREATE OR REPLACE TEMP TABLE best AS FROM matches ORDER BY {_RANKING} LIMIT {total}")
        faces = "expressions e JOIN chosen USING (face_id)"
        if crops:
            pointer = ", ".join(POINTER.names)
            faces += f" JOIN (SELECT face_id, {pointer} FROM current_annotations) USING (face_id)"
            columns += f", {pointer}"

        def part(start: int) -> pa.RecordBatchReader:
            chosen = f"FROM best LIMIT {_FACES_AT_ONCE} OFFSET {start}"
            self.connection.execute(f"CREATE OR REPLACE TEMP TABLE chosen AS {chosen}")
            query = f"{_NARROWED} SELECT {columns} FROM {faces} ORDER BY {_RANKING}"
            return self.connection.sql(query).to_arrow_reader(_BATCH_ROWS)

        first, rest = part(0), map(part, range(_FACES_AT_ONCE, total, _FACES_AT_ONCE))
        return pa.RecordBatchReader.from_batches(first.schema, chain(first, chain.from_iterable(rest)))

    def summary(self, limit: int) -> pa.Table:
        """Return the best faces in the few columns that a reader wants, none of which needs the sightings."""
        columns = ["posterior"] * self.ranked + ["emotion"] * has_emotions(self.connection)
        columns += [f"concat_ws('+', {_CODES}) AS aus", "face_id", "url"]
        best = f"FROM matches ORDER BY {_RANKING} LIMIT {min(limit, self.count)}"
        faces = f"current_annotations JOIN ({best}) USING (face_id)"
        return self.connection.sql(f"SELECT {', '.join(columns)} FROM {faces} ORDER BY {_RANKING}").to_arrow_table()


@contextmanager
def matching(lake: Lake, query: Query) -> Iterator[Matches]:
    """Yield the answer to a query. A name that means nothing raises `UserError`."""
    emotions = [terms.emotion(text) for text in query.emotions]
    aus = [term for text in query.aus for term in terms.au_terms(text)]
    with duckdb_views.connect(lake) as connection:
        if emotions and not has_emotions(connection):
            raise UserError(
                "this lake was annotated with --no-emotions and holds AUs only: query it with --au, "
                "or run `emotionet annotate --emotions`"
            )
        tests = [*_expression_tests(emotions, aus, query.top_third), *_origin_tests(connection, query)]
        tests += _view_tests(query)
        connection.execute(f"""
            CREATE TEMP TABLE matches AS
            SELECT face_id, image_id, {_posterior(emotions, aus)} AS posterior, width AS size FROM current_annotations
            WHERE {" AND ".join(["NOT drawing", *(f"({condition})" for condition, _ in tests)])}
        """)
        title = "; ".join(words for _, words in tests) or "all faces"
        yield Matches(connection, len(connection.table("matches")), title, bool(emotions or aus))


def has_emotions(connection: duckdb.DuckDBPyConnection) -> bool:
    return not any(model.endswith(AUS_ONLY) for model in _column(connection, "FROM current_model"))


def literals(texts: Iterable[str]) -> str:
    """Return texts as a list for DuckDB's SQL."""
    return f"({', '.join(str(duckdb.ConstantExpression(text)) for text in texts) or 'NULL'})"


# Each test is a condition on `current_annotations`, and the same in words.
Test = tuple[str, str]


def _expression_tests(emotions: list[str], aus: list[AuTerm], top_third: bool) -> Iterator[Test]:
    if emotions:
        yield f"emotion IN {literals(emotions)}", " or ".join(emotions)
    for term in aus:
        graded = f"{au_column(term.au)} {'>=' if term.at_least else '='} {term.level}"
        # A model that was trained on presence alone lists an AU but does not grade it.
        present = f"list_contains(aus, {term.au})"
        absent = f"NOT {present} AND {au_column(term.au)}_prob IS NOT NULL"
        yield graded if term.level else present if term.level is None else absent, str(term)
    if top_third:
        surest = [_in_top_third(term.au) for term in aus if term.level != 0]
        for name in emotions:
            surest += [f"(emotion <> '{name}' OR {_in_top_third(au)})" for au in EMOTIONS.get(name, ())]
        if not surest:
            raise UserError("--top-third ranks the detections of an AU, so it needs an --au or an --emotion with AUs")
        yield " AND ".join(surest), "top third of detections"


def _in_top_third(au: int) -> str:
    likelihood = f"{au_column(au)}_likelihood"
    return f"""{likelihood} >= (
        SELECT percentile_disc(1 / 3) WITHIN GROUP (ORDER BY {likelihood} DESC)
        FROM current_annotations WHERE NOT drawing AND list_contains(aus, {au})
    )"""


def _posterior(emotions: list[str], aus: list[AuTerm]) -> str:
    """Return the probability that a face shows what was asked for, taking the AUs to be independent."""
    factors = {f"({'1 - ' if term.level == 0 else ''}{au_column(term.au)}_prob)" for term in aus}
    return " * ".join(sorted(factors | ({"emotion_prob"} if emotions else set()))) or "NULL::FLOAT"


def _origin_tests(connection: duckdb.DuckDBPyConnection, query: Query) -> Iterator[Test]:
    if query.concepts:
        conditions, words = zip(*(_concept_test(connection, word) for word in query.concepts), strict=True)
        seen = f"SELECT image_id FROM image_sightings WHERE NOT placeholder AND ({' OR '.join(conditions)})"
        yield f"image_id IN ({seen})", " or ".join(words)
    if query.licences:
        known = _column(connection, "SELECT DISTINCT licence FROM sightings")
        wanted = sorted({name for text in query.licences for name in terms.licences(text, known)})
        licensed = f"SELECT image_id FROM image_origins WHERE licence IN {literals(wanted)}"
        yield f"image_id IN ({licensed})", f"licence {' or '.join(wanted)}"
    if query.crawls:
        known = _column(connection, "SELECT DISTINCT crawl_id FROM sightings")
        if wrong := [crawl for crawl in query.crawls if crawl not in known]:
            raise terms.unknown(wrong[0], "a crawl in this lake", known)
        yield f"crawl_id IN {literals(query.crawls)}", f"crawl {' or '.join(query.crawls)}"


def _concept_test(connection: duckdb.DuckDBPyConnection, word: str) -> Test:
    """Take a word for a feeling, else for another concept of this lake, else for a keyword such as a folder's name."""
    spelt = plain(word)
    stored = connection.sql("SELECT concept, lemmas, lineage FROM concepts").fetchall()
    roots = concepts.concepts_of(word) or [name for name, lemmas, _ in stored if spelt in map(plain, [name, *lemmas])]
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
    family = (name for name, _, lineage in stored if not set(roots).isdisjoint(lineage))
    return f"concept IN {literals(family)}", f"concept {' or '.join(roots)}"


def _view_tests(query: Query) -> Iterator[Test]:
    for angle, most in {"yaw": query.max_yaw, "pitch": query.max_pitch, "roll": query.max_roll}.items():
        if most is not None:
            if not 0 <= most <= 180:
                raise UserError(f"--max-{angle} takes degrees from 0 to 180, not {most:g}")
            yield f"abs({angle}) <= {most}::DOUBLE", f"{angle} within {most:g}°"
    if query.min_size is not None:
        yield f"least(width, height) >= {query.min_size}", f"at least {query.min_size} pixels"


def _column(connection: duckdb.DuckDBPyConnection, query: str) -> list[str]:
    return sorted(value for (value,) in connection.sql(query).fetchall() if value is not None)

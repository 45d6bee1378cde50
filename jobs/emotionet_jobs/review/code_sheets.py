"""`emotionet review`: reviews from a spreadsheet, all of which are saved or none."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from emotionet_crawler.sources.tabular import Cells, read_rows
from emotionet_jobs.analysis import terms
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.reviews import ledger
from emotionet_jobs.lake.tallies import shortcuts
from emotionet_jobs.review import judging
from emotionet_jobs.review.judging import Codes
from emotionet_jobs.terminal.progress import say
from emotionet_jobs.training.labels import au_columns, level_of
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import au_column
from emotionet_schemas.statuses import Verdict
from emotionet_udf.recognition.discriminant import UNCODED

MOST_ROWS = 200_000
_NAMED = ("face_id", "coder", "verdict", "facs", "hidden", "emotion", "audit")
_SPELLINGS = {"faceid": "face_id", "facs_code": "facs", "facs_codes": "facs"}
_BLANKS = ("na", "n/a", "nan", "null", "-", "?")


class Entry(NamedTuple):
    line: int
    face_id: str
    coder: str
    verdict: Verdict
    codes: Codes
    audit: str | None


def save_sheet(lake: Lake, path: Path) -> Counter[str]:
    """Save a sheet's reviews, and count their verdicts. One that would change nothing counts as "unchanged"."""
    entries, aus, emotions = list(_entries(path)), lake.aus(), judging.keeps_emotions(lake)
    faces, earlier = _known(lake, [entry.face_id for entry in entries], aus)
    said = {(row["face_id"], row["coder"], row["audit"]): row for row in earlier}
    labels = {face_id: judging.labels_of(face, aus) for face_id, face in faces.items()}
    labels |= {row["face_id"]: row for row in earlier if row["verdict"] == Verdict.ACCEPT}
    rows: dict[tuple[str, str, str | None], dict[str, Any]] = {}
    for line, face_id, coder, verdict, codes, audit in entries:
        key, more = (face_id, coder, audit), {}
        with _at(path, line):
            if face_id not in faces:
                raise UserError(f"the lake has no face {face_id[:60]!r}")
            if verdict == Verdict.ACCEPT:
                # A coder builds on their own earlier review before anyone else's.
                own = [row for row in (rows.get(key), said.get(key)) if row and row["verdict"] == verdict]
                more = judging.recoded(own[0] if own else labels[face_id], codes, aus, emotions)
        rows.pop(key, None)
        rows[key] = judging.review(faces[face_id], coder, verdict, audit=audit, **more)
    new = [row for key, row in rows.items() if not _repeats(row, said.get(key))]
    if new:
        with ledger.opened(lake) as reviews:
            reviews.add(new)
    return Counter(row["verdict"] for row in new) + Counter(unchanged=len(rows) - len(new))


def _repeats(row: dict[str, Any], earlier: dict[str, Any] | None) -> bool:
    if earlier is None:
        return bool(row["verdict"] == Verdict.WITHDRAW)
    return all(earlier[name] == value for name, value in row.items() if name not in judging.PLACE)


def _known(lake: Lake, face_ids: list[str], aus: Sequence[int]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the model's rows for these faces, and their reviews, the latest last."""
    columns = ", ".join([*judging.PLACE, "aus, hidden, emotion, basic_emotion", *map(au_column, aus)])
    with shortcuts.connect(lake) as connection:
        connection.register("given", pa.table({"face_id": pa.array(face_ids, pa.string())}))
        faces, reviews = (
            connection.sql(query).to_arrow_table().to_pylist()
            for query in (
                f"SELECT {columns} FROM model_annotations SEMI JOIN given USING (face_id)",
                "FROM face_reviews SEMI JOIN given USING (face_id) ORDER BY sequence",
            )
        )
    return {face["face_id"]: face for face in faces}, reviews


def _entries(path: Path) -> Iterator[Entry]:
    rows = read_rows(path, lambda cells: "face_id" in _names(cells), "a header with a column named face_id")
    header, columns, unanswered = *_header(next(rows)[1], path), 0
    for count, (line, cells) in enumerate(rows):
        if "face_id" in _names(cells):  # the next sheet
            header, columns = _header(cells, path)
            continue
        cells += [""] * (len(header) - len(cells))
        with _at(path, line):
            if count >= MOST_ROWS:
                raise UserError(f"over the limit of {MOST_ROWS:,} reviews in one file")
            if any(cells[len(header) :]):
                raise UserError("more cells than the header has; quote any text that holds the separator")
            named = dict.fromkeys(_NAMED, "") | dict(zip(header, cells, strict=False))
            if named["verdict"]:
                yield _entry(line, named, {au: cells[at] for au, at in columns.items()})
            else:
                unanswered += 1
    if unanswered:
        say(f"{path}: rows left out for having no verdict: {unanswered:,}")


def _entry(line: int, named: dict[str, str], cells: dict[int, str]) -> Entry:
    audit = terms.question(named["audit"]) if named["audit"] else None
    verdict = judging.verdict_of(named["verdict"], audit)
    levels = {}
    for au, cell in cells.items():
        if (level := level_of(cell)) is None:
            raise UserError(
                f"{cell[:40]!r} is not an intensity (0 to 5, A to E, yes, or empty to leave the AU as it is)"
            )
        if level != UNCODED:
            levels[au] = level
    emotion = "" if named["emotion"].lower() in _BLANKS else named["emotion"]
    codes = Codes.read(named["facs"], named["hidden"] or None, emotion, levels)
    return Entry(line, named["face_id"].lower(), judging.coder_name(named["coder"]), verdict, codes, audit)


def _names(cells: Cells) -> list[str]:
    names = ("_".join(cell.lower().replace("-", " ").split()) for cell in cells)
    return [_SPELLINGS.get(name, name) for name in names]


def _header(cells: Cells, path: Path) -> tuple[list[str], dict[int, int]]:
    header = _names(cells)
    if lacking := [name for name in ("coder", "verdict") if name not in header]:
        raise UserError(f"{path} has no column named {lacking[0]}")
    if repeated := [name for name in _NAMED if header.count(name) > 1]:
        raise UserError(f"{path} has two columns named {repeated[0]}")
    columns = au_columns(header, path)
    # A misspelt column would have its face accepted without the correction.
    if unread := [
        cells[at][:40] for at, name in enumerate(header) if name not in ("", *_NAMED) and at not in columns.values()
    ]:
        say(f"{path}: columns that are not read: {', '.join(map(repr, unread[:8]))}{', ...' * (len(unread) > 8)}")
    return header, columns


@contextmanager
def _at(path: Path, line: int) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{path}, line {line}: {error}") from None

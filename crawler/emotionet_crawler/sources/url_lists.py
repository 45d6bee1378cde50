"""URL lists: plain text, CSV, TSV, Excel and Parquet, with the columns of the well-known data sets."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from emotionet_crawler.sources import tabular
from emotionet_crawler.sources.hits import MAX_TEXT, Hit
from emotionet_schemas.errors import UserError
from emotionet_schemas.statuses import EXPLICIT, NO_FACES

CHUNK_ROWS = 20_000
# The names of each role's column, best first, in lower case and without spaces or punctuation.
_ROLES = {
    "url": "imageurl imgurl photourl photoimageurl url urls imagelink link image imgsrc src uri",
    "caption": "caption text alt alttext description title keyword query",
    "page": "pageurl page foreignlandingurl",
    "licence": "licence license",
    "licence_url": "licenceurl licenseurl",
    "author": "author creator artist photographer",
    "mirror": "urlorig",
    "faces": "numfaces facebboxes",
}
_EXPLICIT_COLUMNS = ("nsfw", "punsafe", "nsfwscoreopennsfw2", "nsfwscoregantman")
_EXPLICIT_SCORE = 0.5
_EMOTIONET_COLUMNS = 62
_URL = r"""['"<]?[a-zA-Z][a-zA-Z0-9+.-]*://"""
# A URL may hold commas. It is followed by a cell only if a word comes after a file's name, or another URL does.
_URL_THEN_CELL = re.compile(r"(?i)[,;|](?:\s|\"|https?://)|\.(?:jpe?g|png|webp|gif)\s*[,;|][^/=]*$|[,;|][^/=]* [^/=]*$")
_WANTED = "a URL, or a header with a column named url"

# A batch has a text column for each role that the file has, and `rank`, the row's number.
Batches = Iterator[pa.RecordBatch]


def read_parquet(file: BinaryIO, name: str, row_groups: Sequence[int] | None = None) -> Batches:
    """Read only the columns that have a role, of all row groups or of a run of them."""
    parquet = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
    names = parquet.schema_arrow.names
    roles = {role: names[index] for role, index in _roles(names).items()}
    if "url" not in roles:
        raise UserError(f"{name} has no column named url, only {', '.join(names[:20])}")
    rank = 1 + sum(parquet.metadata.row_group(group).num_rows for group in range(row_groups[0] if row_groups else 0))
    for batch in parquet.iter_batches(CHUNK_ROWS, row_groups, list(roles.values()), use_threads=False):
        columns = {role: _as_text(batch[column]) for role, column in roles.items()}
        yield pa.record_batch(columns | {"rank": pa.array(range(rank, rank + batch.num_rows), pa.int64())})
        rank += batch.num_rows


def _as_text(column: pa.Array) -> pa.Array:
    is_list = pa.types.is_list(column.type) or pa.types.is_large_list(column.type)
    texts = (column.value_lengths() if is_list else column).cast(pa.string())
    texts.validate(full=True)  # reading does not check that they are UTF-8
    return texts


def read_text(file: BinaryIO, name: str) -> Batches:
    """Read delimited text with a header, or without one as CC12M, CC3M and EmotioNet come, or a URL on each line."""
    lines = tabular.read_lines(file, name)
    head = list(itertools.islice(lines, tabular.MAX_TITLE_LINES + 1))
    lines = itertools.chain(head, lines)
    try:
        above_urls = itertools.takewhile(lambda line: not re.match(_URL, line[1]), head)
        next(tabular.split_rows(above_urls, name, _is_header, _WANTED))
    except UserError:
        separator = _separator([line for _, line in head if re.search(_URL, line)])
        return _batches(tabular.split_rows(lines, name, _has_url, _WANTED, separator), name, separator)
    return _batches(tabular.split_rows(lines, name, _is_header, _WANTED), name, ",")


def read_workbook(file: BinaryIO, name: str) -> Batches:
    """Read every sheet that has URLs."""
    for rows in tabular.read_sheets(file, name, lambda cells: _is_header(cells) or _has_url(cells), _WANTED):
        yield from _batches(rows, name, " ")


def _roles(names: Sequence[str]) -> dict[str, int]:
    plain = [re.sub(r"[\W_]", "", name.lower()) for name in names]
    roles = {}
    for role, known in (_ROLES | {column: column for column in _EXPLICIT_COLUMNS}).items():
        if matches := [plain.index(name) for name in known.split() if name in plain]:
            roles[role] = matches[0]
    return roles


def _has_url(cells: Sequence[str]) -> bool:
    return any(re.match(_URL, cell) for cell in cells)


def _is_header(cells: Sequence[str]) -> bool:
    return "url" in _roles(cells) and not any("://" in cell for cell in cells) and not cells[0].startswith("# ")


def _separator(lines: Sequence[str]) -> str:
    """Tell the separator of a list that has no header from lines that hold URLs. A tab stands for none too."""
    votes = []
    for line in lines:
        before = re.search(rf"([,;|])\s*{_URL}", line) if not re.match(rf"\s*{_URL}", line) else None
        after = _URL_THEN_CELL.search(line[:2000]) and re.search(r"""(?:"[^"]*")?[^,;|]*([,;|])""", line)
        votes.append(match[1] if "\t" not in line and (match := before or after) else "\t")
    return max("\t,;|", key=votes.count)


def _batches(rows: Iterator[tuple[int, list[str]]], name: str, separator: str) -> Batches:
    _, first = start = next(rows)
    if _is_header(first):
        roles = _roles(first)
    else:
        rows, roles = itertools.chain([start], rows), _roles_by_position(first)
    width, places = len(first), list(roles.values())

    def picked(number: int, cells: list[str]) -> list[Any]:
        if len(cells) < width:
            cells += [""] * (width - len(cells))
        elif len(cells) > width and any(cells[width:]):
            if roles.get("caption") == width - 1:  # its commas were not quoted
                cells[width - 1] = f"{separator} ".join(filter(None, cells[width - 1 :]))
            elif width > 1:
                raise UserError(f"{name}, line {number}: more cells than the first row has; quote those with commas")
        return [*(cells[place][:MAX_TEXT] for place in places), number]

    kept = itertools.starmap(picked, rows)
    while chunk := list(itertools.islice(kept, CHUNK_ROWS)):
        yield pa.record_batch([pa.array(column) for column in zip(*chunk, strict=True)], [*roles, "rank"])


def _roles_by_position(cells: Sequence[str]) -> dict[str, int]:
    url, *more = (index for index, cell in enumerate(cells) if _has_url([cell]))
    if more and len(cells) >= _EMOTIONET_COLUMNS:
        return {"url": url, "mirror": more[0]}
    # An id or a size is no caption. An empty cell may be one, if there is no better.
    words = [index for index, cell in enumerate(cells) if index not in (url, *more) and not cell.isdecimal()]
    return {"url": url} | ({"caption": max(words, key=lambda index: len(cells[index]))} if words else {})


def batches_of(hits: Iterable[Hit]) -> Batches:
    """Give the hits of any other file the form of a list."""
    schema = pa.schema([*((name, pa.string()) for name in Hit.__annotations__), ("rank", pa.int64())])
    rows = (vars(hit) | {"rank": rank} for rank, hit in enumerate(hits, 1))
    while chunk := list(itertools.islice(rows, CHUNK_ROWS)):
        yield pa.RecordBatch.from_pylist(chunk, schema)


def hit_in(row: dict[str, Any]) -> Hit | None:
    """Return what a row of a batch says, or None if it has no URL."""
    url = _unquoted(row["url"])
    if not url or url.startswith(("#", "```")):
        return None
    explicit = any(_is_explicit(row[column]) for column in _EXPLICIT_COLUMNS if row.get(column))
    faceless = (faces := row.get("faces")) and (faces == "[]" or _number(faces) == 0)
    return Hit(
        url=url,
        page=row.get("page") or None,
        caption=row.get("caption") or None,
        licence=None if row.get("licence") == "?" else row.get("licence") or None,  # LAION's word for unknown
        licence_url=row.get("licence_url") or None,
        author=row.get("author") or None,
        mirror=_unquoted(row.get("mirror")),
        screened=EXPLICIT if explicit else NO_FACES if faceless else None,
    )


def _unquoted(url: str | None) -> str | None:
    """EmotioNet's files put single quotes around a URL."""
    url = (url or "").strip()
    return (url[1:-1].strip() if url[:1] + url[-1:] in ("''", '""', "<>") else url) or None


def _is_explicit(value: str) -> bool:
    return value.lower() in ("nsfw", "unsure", "true", "yes") or _number(value) > _EXPLICIT_SCORE


def _number(value: str) -> float:
    try:
        return float(value.replace(",", "."))
    except ValueError:
        return float("nan")

"""URL lists: plain text, CSV, TSV, Excel and Parquet, with the columns of the well-known data sets."""

import itertools
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any, BinaryIO
from urllib.parse import unquote_plus

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from emotionet_crawler.sources import columns, tabular
from emotionet_crawler.sources.columns import IMAGE_SUFFIX, URL, Layout, has_url
from emotionet_crawler.sources.hits import MAX_TEXT, Hit, without_markup
from emotionet_crawler.sources.tabular import Cells
from emotionet_schemas.errors import UserError
from emotionet_schemas.statuses import EXPLICIT, NO_FACES

CHUNK_ROWS, CHUNK_BYTES = 20_000, 8 << 20
_SAMPLE_ROWS = 500
_PARQUET_ROWS = 1000  # their size is not known until they are read
_WANTED = "a URL, or a header with a column named url"
# A URL may hold commas. A cell follows it if the comma comes before a space, a quote or a URL, after a file's name,
# or before words alone. Words that continue a parameter, as in ?auto=compress,format, are part of the URL.
_URL_THEN_CELL = re.compile(
    rf"(?i)[,;|](?:\s|\"|https?://|$)|{IMAGE_SUFFIX}\s*[,;|][^/=]*$|[,;|][^/=]* [^/=]*$|[,;|](?:[^\W\d_]|['-])+[.!?]*$"
)
_WORDS_OF_A_PARAMETER = re.compile(r"[?&]\w+=[a-z]+(?:,[a-z]+)+$")
_REST_OF_A_URL = re.compile(rf"(?!{URL})[^\s/=]*(?:[/=]\S*|{IMAGE_SUFFIX})")
# Such a cell gets an outcome even if it cannot be fetched. Any other, like "Total" or "n/a", is no entry of the list.
_ADDRESS = re.compile(r"(?s)(?!#|```)(?:.*://|data:|/|\S*\.[^\W\d]{2})")
_AMPERSAND = re.compile(r"&(?:amp;|#0*38;|#x0*26;)+")
_CREATIVE_COMMONS = re.compile(r"creativecommons\.org/(?:licenses/(by[a-z-]*)|publicdomain/zero)/([0-9.]+)")

# A batch has a text column for each role that the file has, and `rank`, the row's number. Its schema's metadata says
# which `columns` these are.
Batches = Iterator[pa.RecordBatch]


def read_parquet(file: BinaryIO, name: str, row_groups: Sequence[int] | None = None) -> Batches:
    """Read only the columns that have a role, of all row groups or of a run of them."""
    parquet = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
    header = [field.name for field in parquet.schema_arrow if columns.may_matter(field.name) and _is_plain(field)]
    if not header:
        raise UserError(f"{name} has no column named url, only {', '.join(parquet.schema_arrow.names[:20])}")
    # From the file's start, so that every task makes the same choice.
    first = itertools.islice(parquet.iter_batches(_SAMPLE_ROWS, columns=header, use_threads=False), 1)
    texts = ([_as_text(batch[column]).fill_null("").to_pylist() for column in header] for batch in first)
    layout = columns.layout_of(header, [list(row) for cells in texts for row in zip(*cells, strict=True)], name)
    roles = {role: header[at] for role, at in layout.places.items()}
    rank = 1 + sum(parquet.metadata.row_group(group).num_rows for group in range(row_groups[0] if row_groups else 0))
    batches = parquet.iter_batches(_PARQUET_ROWS, row_groups, list(roles.values()), use_threads=False)
    for chunk in _chunks(batches, len, lambda batch: batch.nbytes):
        rows = pa.concat_batches(chunk)
        ranks = pa.array(range(rank, rank := rank + rows.num_rows), pa.int64())
        yield _batch(layout, {role: _as_text(rows[column]) for role, column in roles.items()} | {"rank": ranks})


def _is_plain(field: pa.Field) -> bool:
    """Tell a column of single values, or of a face's boxes. One named image may hold the pixels."""
    return "bboxes" in field.name.lower() or "faces" in field.name.lower() or not pa.types.is_nested(field.type)


def _as_text(column: pa.Array) -> pa.Array:
    is_list = pa.types.is_list(column.type) or pa.types.is_large_list(column.type)
    texts = (column.value_lengths() if is_list else column).cast(pa.string())
    texts.validate(full=True)  # reading does not check that they are UTF-8
    return texts


def read_text(file: BinaryIO, name: str) -> Batches:
    """Read delimited text with a header, or without one as CC12M, CC3M and EmotioNet come, or a URL on each line."""
    blocks = tabular.read_blocks(file, name)
    lines = next(blocks, "").split("\n")
    head = list(enumerate((f"{line}\n" for line in lines[: tabular.MAX_TITLE_LINES + _SAMPLE_ROWS]), 1))
    above_urls = itertools.takewhile(lambda line: not re.match(URL, line[1]), head)
    try:
        start, header, separator = tabular.first_row(above_urls, name, columns.names_urls, _WANTED)
    except UserError:
        separator = _separator([line.rstrip("\n") for _, line in head if re.search(URL, line[:MAX_TEXT])])
        start = tabular.first_row(iter(head), name, has_url, _WANTED, separator)[0] - 1
        above = tabular.later_rows(iter([line for line in head[:start] if line[1].strip()][-1:]), name, separator, 1)
        header = next((cells for _, cells in above if columns.names_any(cells)), [])
    sample: list[Cells] = []
    with suppress(UserError):  # the head may end inside a cell, and a real fault is met again below
        for _, cells in tabular.later_rows(iter(head[start:]), name, separator, len(header) or 2):
            sample.append(cells)
    widths = [len(cells) for cells in sample if len(cells) > 1 and has_url(cells)] or [1]
    # Commas that were not quoted make some rows wider than the table. Tabs do not.
    width = len(header) or (max(widths) if separator == "\t" else min(statistics.multimode(widths)))
    layout = columns.layout_of(header, sample if header else [cells[:width] for cells in sample], name)
    body = itertools.chain(["\n".join(lines[start:])], blocks)
    fit = partial(_fitted, layout, width, separator, name)
    for rows in tabular.read_columns(body, start + 1, name, separator, width, [*layout.places.values()], fit):
        yield _batch(layout, dict(zip([*layout.places, "rank"], rows.columns, strict=True)))


def _separator(lines: Sequence[str]) -> str:
    """Tell the separator of a list that has no header from lines that hold URLs. A tab stands for none too."""
    votes = []
    for line in (_AMPERSAND.sub("&", line[:2000]) if "\t" not in line else "\t" for line in lines):
        before = re.search(rf"([,;|])\s*{URL}", line) if not re.match(rf"\s*{URL}", line) else None
        has_cell = _URL_THEN_CELL.search(line) and not _WORDS_OF_A_PARAMETER.search(line)
        if match := before or (has_cell and re.search(r"""(?:"[^"]*")?[^,;|]*([,;|])""", line)):
            votes.append(match[1])
        elif re.search(r"\t|[,;|](?![0-9]+$)", line):  # a line with no mark, or only a number after it, cannot tell
            votes.append("\t")
    return max("\t,;|", key=votes.count)


def read_workbook(file: BinaryIO, name: str) -> Batches:
    """Read every sheet that has URLs."""
    found = False
    for rows in tabular.read_sheets(file, name, _starts_a_sheet, _WANTED):
        head = list(itertools.islice(rows, _SAMPLE_ROWS))
        above_urls = itertools.takewhile(lambda row: not has_url(row[1][:1]), head)
        after_header = (at for at, (_, cells) in enumerate(above_urls, 1) if columns.names_urls(cells))
        start = next(itertools.chain(after_header, (at for at, row in enumerate(head) if has_url(row[1]))), None)
        if start is None:
            continue
        found, above = True, head[start - 1][1] if start else []
        header = above if _starts_a_sheet(above) else []
        sample = [cells for _, cells in head[start:]]
        layout, width = columns.layout_of(header, sample, name), max(map(len, [header, *sample]))
        picked = (
            [*((cells + [""] * width)[at][:MAX_TEXT] for at in layout.places.values()), number]
            for number, cells in itertools.chain(head[start:], rows)
        )
        for chunk in _chunks(picked, lambda _: 1, lambda row: sum(map(len, row[:-1]))):
            arrays = map(pa.array, zip(*chunk, strict=True))
            yield _batch(layout, dict(zip([*layout.places, "rank"], arrays, strict=True)))
    if not found:
        raise UserError(f"no sheet of {name} starts with {_WANTED}")


def _starts_a_sheet(cells: Cells) -> bool:
    return columns.names_urls(cells) or columns.names_any(cells) or has_url(cells)


def _fitted(layout: Layout, width: int, separator: str, name: str, number: int, cells: Cells) -> Cells:
    """Give a row the table's width, where commas that were not quoted have cut its URL or its caption."""
    url = layout.places["url"]
    while (
        separator != "\t" and any(cells[width:]) and has_url([cells[url]]) and _REST_OF_A_URL.fullmatch(cells[url + 1])
    ):
        cells[url : url + 2] = [f"{cells[url]}{separator}{cells[url + 1]}"]
    if any(cells[width:]) and has_url(cells):
        if layout.places.get("caption") == width - 1:
            cells[width - 1] = f"{separator.strip()} ".join(filter(None, cells[width - 1 :]))
        elif width > 1:
            raise UserError(f"{name}, line {number}: more cells than the first row has; quote those with commas")
    return (cells + [""] * width)[:width]


def _batch(layout: Layout, given: Mapping[str, pa.Array]) -> pa.RecordBatch:
    texts = {role: _cut(column) for role, column in given.items() if role != "rank"}
    if layout.escaped:
        for role in ("caption", "other_caption", "author"):
            plain = (without_markup(unquote_plus(text)) or "" for text in texts[role].to_pylist())
            texts[role] = pa.array(plain, pa.string())
    if (second := texts.pop("other_caption", None)) is not None:
        both = (column.fill_null("") for column in (texts.get("caption", pa.nulls(len(second), pa.string())), second))
        texts["caption"] = _cut(pc.utf8_trim_whitespace(pc.binary_join_element_wise(*both, " ")))
    if flags := [columns.raised(texts.pop(role)) for role in layout.places if role.startswith("flag")]:
        texts["screened"] = pc.if_else(reduce(pc.or_, flags), EXPLICIT, None)
    batch = pa.record_batch(texts | {"rank": given["rank"]}, metadata={"columns": str(layout)})
    return batch.filter(pc.not_equal(batch["is_video"], "1")) if "is_video" in texts else batch


def _cut(texts: pa.Array) -> pa.Array:
    is_long = (pc.max(pc.binary_length(texts)).as_py() or 0) > MAX_TEXT
    return pc.utf8_slice_codeunits(texts, 0, MAX_TEXT) if is_long else texts


def _chunks(items: Iterable[Any], rows_in: Callable[[Any], int], bytes_in: Callable[[Any], int]) -> Iterator[list[Any]]:
    """Gather items until they have `CHUNK_ROWS` or `CHUNK_BYTES`."""
    chunk, rows, size = [], 0, 0
    for item in items:
        chunk.append(item)
        rows, size = rows + rows_in(item), size + bytes_in(item)
        if rows >= CHUNK_ROWS or size >= CHUNK_BYTES:
            yield chunk
            chunk, rows, size = [], 0, 0
    if chunk:
        yield chunk


def batches_of(hits: Iterable[Hit]) -> Batches:
    """Give the hits of any other file the form of a list."""
    schema = pa.schema([*((name, pa.string()) for name in Hit.__annotations__), ("rank", pa.int64())])
    rows = (vars(hit) | {"rank": rank} for rank, hit in enumerate(hits, 1))
    for chunk in _chunks(rows, lambda _: 1, lambda row: sum(len(row[name] or "") for name in Hit.__annotations__)):
        yield pa.RecordBatch.from_pylist(chunk, schema)


def hit_in(row: dict[str, Any]) -> Hit | None:
    """Return what a row of a batch says, or None if it has no URL."""
    url = _link(row["url"])
    if not url or not _ADDRESS.match(url):
        return None
    licence, licence_url = row.get("licence"), row.get("licence_url")
    if licence and "://" in licence:
        licence, licence_url = None, licence_url or licence
    if not licence and licence_url:
        known = _CREATIVE_COMMONS.search(licence_url)
        licence = f"{f'CC {known[1].upper()}' if known[1] else 'CC0'} {known[2]}" if known else row.get("licence")
    return Hit(
        url=url,
        page=_link(row.get("page")),
        caption=row.get("caption") or None,
        licence=None if licence == "?" else licence or None,  # LAION's word for unknown
        licence_url=licence_url or None,
        author=row.get("author") or None,
        mirror=_link(row.get("mirror")),
        screened=row.get("screened")
        or (NO_FACES if re.fullmatch(r"\[\]|0+([.,]0*)?", row.get("faces") or "") else None),
    )


def _link(cell: str | None) -> str | None:
    """EmotioNet's files put single quotes around a URL, and one that was copied from HTML has &amp; for &."""
    url = (cell or "").strip()
    url = url[1:-1].strip() if url[:1] + url[-1:] in ("''", '""', "<>") else url
    return (_AMPERSAND.sub("&", url) if ";" in url else url) or None

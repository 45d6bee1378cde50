"""The one reader of tables as people save them: Excel or any usual separator, a title on top, empty rows, a BOM."""

import csv
import io
import itertools
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from emotionet_schemas.errors import UserError

SEPARATORS = "\t,;|"
MAX_ROW = 4_000_000  # characters
MAX_TITLE_LINES = 100
_BLOCK = 2_000_000  # characters
_WIDEST_IN_BULK = 200  # cells; the pattern for a wider row is too large for RE2
# A workbook is zipped XML, much of which openpyxl holds whole. Real ones unpack to some 10 or 20 times their size.
_MAX_UNPACKED, _MAX_SWELLING, _HARMLESS_BYTES = 512 << 20, 100, 16 << 20

Cells = list[str]
Line = tuple[int, str]
Rows = Iterator[tuple[int, Cells]]


def read_rows(path: Path, starts: Callable[[Cells], bool], wanted: str) -> Rows:
    """Yield the line number and the trimmed cells of a table's first row, and of each later row that is not empty.

    `starts` recognises the first row, which is usually the header. The separator is the one that cuts that row
    into the most cells. `wanted` names the row in the error if there is none: "a header with a column 'image'".
    An .xlsx file gives the table of each sheet that has one, each with its own first row.
    """
    return ((line, cells) for line, cells, _ in read_marked_rows(path, starts, wanted))


def read_marked_rows(path: Path, starts: Callable[[Cells], bool], wanted: str) -> Iterator[tuple[int, Cells, bool]]:
    """Yield what `read_rows` does, and whether the row is the first of its table."""
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".xlsx":
                tables = read_sheets(file, str(path), starts, wanted)
            else:
                tables = iter([split_rows(read_lines(file, str(path)), str(path), starts, wanted)])
            yield from ((line, cells, not at) for rows in tables for at, (line, cells) in enumerate(rows))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def read_sheets(file: BinaryIO, name: str, starts: Callable[[Cells], bool], wanted: str) -> Iterator[Rows]:
    """Yield the rows of each sheet of an Excel workbook that has a table."""
    import openpyxl

    with _workbook_errors(name):
        _check_size(file, name)
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False).worksheets
    found = False
    for sheet in sheets:
        rows = _sheet_rows(sheet, name)
        if first := next((row for row in itertools.islice(rows, MAX_TITLE_LINES + 1) if starts(row[1])), None):
            found = True
            yield itertools.chain([first], rows)
    if not found:
        raise UserError(f"no sheet of {name} starts with {wanted}")


def _sheet_rows(sheet: Any, name: str) -> Rows:
    sheet.reset_dimensions()  # some programs state a wrong size, which would cut rows off or pad them
    with _workbook_errors(name):
        for number, values in enumerate(sheet.values, 1):
            if any(cells := ["" if value is None else str(value).strip() for value in values]):
                yield number, cells


def _check_size(file: BinaryIO, name: str) -> None:
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        unpacked, packed = sum(m.file_size for m in members), file.seek(0, io.SEEK_END)
        if unpacked > (limit := min(_MAX_UNPACKED, max(_HARMLESS_BYTES, _MAX_SWELLING * packed))):
            raise UserError(
                f"{name} unpacks to {unpacked >> 20:,} MB, over the limit of {limit >> 20:,} MB for a workbook "
                "of its size: save it as CSV"
            )
        for member in (member for member in members if member.filename.endswith(".xml")):
            with archive.open(member) as xml:
                if any(len(piece) == MAX_ROW and b"<" not in piece for piece in iter(partial(xml.read, MAX_ROW), b"")):
                    raise UserError(f"{name} has a cell over the limit of {MAX_ROW:,} characters")


@contextmanager
def _workbook_errors(name: str) -> Iterator[None]:
    try:
        yield
    # What zipfile, the XML parser and openpyxl's own checks raise.
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, RuntimeError, SyntaxError, TypeError, ValueError):
        raise UserError(f"{name} is not an Excel workbook, or is damaged") from None


def read_blocks(file: BinaryIO, name: str) -> Iterator[str]:
    """Yield UTF-8 text in blocks of whole lines, each ended by \\n."""
    text, lines = io.TextIOWrapper(file, encoding="utf-8-sig"), 0
    try:
        while block := text.read(_BLOCK):
            if not lines and 3 * block.count("\0") > len(block):  # UTF-16 without a BOM is valid UTF-8
                raise UnicodeError
            block = (block + text.readline(MAX_ROW + 1)).removesuffix("\n")
            lines += block.count("\n") + 1
            if len(block) - block.rfind("\n") - 1 > MAX_ROW:
                raise UserError(f"{name}, line {lines}: over the limit of {MAX_ROW:,} characters a row")
            yield f"{block}\n"
    except UnicodeError:
        raise UserError(f"{name} is not UTF-8 text: save it with the UTF-8 encoding") from None


def read_lines(file: BinaryIO, name: str) -> Iterator[Line]:
    """Yield the numbered lines of UTF-8 text."""
    return enumerate((line for block in read_blocks(file, name) for line in io.StringIO(block)), 1)


def split_rows(lines: Iterator[Line], name: str, starts: Callable[[Cells], bool], wanted: str) -> Rows:
    """Do the work of `read_rows` on lines from anywhere."""
    number, cells, separator = first_row(lines, name, starts, wanted)
    yield number, cells
    yield from later_rows(lines, name, separator, len(cells))


def first_row(
    lines: Iterator[Line], name: str, starts: Callable[[Cells], bool], wanted: str, separators: str = SEPARATORS
) -> tuple[int, Cells, str]:
    """Return the line number, the cells and the separator of the row that `starts` a table."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW + 1))
    for number, line in itertools.islice(lines, MAX_TITLE_LINES + 1):
        cuts = {separator: _trimmed(next(_reader(iter([line]), separator, False))) for separator in separators}
        if fitting := [separator for separator, cells in cuts.items() if any(cells) and starts(cells)]:
            separator = max(fitting, key=lambda separator: len(cuts[separator]))
            return number, cuts[separator], separator
    raise UserError(f"{name} does not start with {wanted}")


def later_rows(lines: Iterator[Line], name: str, separator: str, width: int) -> Rows:
    """Yield the rows of a table whose separator is known."""
    ahead: deque[Line] = deque()  # lines that were read in search of a closing quote

    def following() -> Iterator[str]:
        yield from (line for _, line in list(ahead))
        for item in lines:
            ahead.append(item)
            yield item[1]

    while item := ahead.popleft() if ahead else next(lines, None):
        cells, more = _row(item, following(), name, separator, width)
        for _ in range(more):
            ahead.popleft()
        if any(cells):
            yield item[0], cells


def read_columns(
    blocks: Iterator[str],
    number: int,
    name: str,
    separator: str,
    width: int,
    places: Sequence[int],
    fit: Callable[[int, Cells], Cells],
) -> Iterator[pa.RecordBatch]:
    """Read what `later_rows` does, in bulk: the trimmed columns at `places`, then each row's line number.

    `number` is that of the first line. Arrow parses the lines that are well-formed rows of `width` cells. Each other
    row goes through `fit`, which gives it that width.
    """
    cell = f"""(?:"(?:[^"]|"")*"| *(?:[^{separator}" ][^{separator}]*)?)"""
    well_formed = f"^{cell}(?:[{separator}]{cell}){{{min(width, _WIDEST_IN_BULK) - 1}}}$"
    lines = pa.array([], pa.string())
    for block in itertools.chain(filter(None, blocks), [None]):
        if block:
            lines = pa.concat_arrays([lines, pc.split_pattern(pa.array([block[:-1]]), "\n").flatten()])
        in_bulk = pc.match_substring_regex(lines, well_formed).to_numpy(False) & (width <= _WIDEST_IN_BULK)
        odd, after, end = [], 0, len(lines)
        for at in np.flatnonzero(~in_bulk).tolist():
            if at >= after:
                try:
                    following = _following(lines, at + 1, block is None)
                    cells, more = _row((number + at, f"{lines[at].as_py()}\n"), following, name, separator, width)
                except _BlockEnds:
                    end = at
                    break
                after = at + 1 + more
                in_bulk[at:after] = False
                odd.append([*map(fit(number + at, cells).__getitem__, places), number + at])
        kept = np.flatnonzero(in_bulk[:end])
        parts = [[*_parsed(lines.take(kept), separator, width, places), pa.array(kept + number)]] if len(kept) else []
        parts += [[pa.array(column) for column in zip(*odd, strict=True)]] if odd else []
        if parts:
            names = [*map(str, range(len(places))), "line"]
            rows = pa.concat_batches([pa.record_batch(part, names) for part in parts])
            yield rows.sort_by("line") if odd else rows
        lines, number = lines[end:], number + end


class _BlockEnds(Exception):
    """A quoted cell goes on in the next block."""


def _following(lines: pa.Array, start: int, last: bool) -> Iterator[str]:
    yield from (f"{lines[at].as_py()}\n" for at in range(start, len(lines)))
    if not last:
        raise _BlockEnds


def _parsed(lines: pa.Array, separator: str, width: int, places: Sequence[int]) -> list[pa.Array]:
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer().to_pybytes()
    names, wanted = [str(at) for at in range(width)], [str(at) for at in places]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(b"\xef\xbb\xbf%b\n" % text),  # Arrow drops one BOM, which must not be a cell's own
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 8),
        pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(wanted, pa.string()), include_columns=sorted(set(wanted)), check_utf8=False
        ),
    )
    return [pc.utf8_trim_whitespace(table[column].combine_chunks()) for column in wanted]


def _row(start: Line, following: Iterator[str], name: str, separator: str, width: int) -> tuple[Cells, int]:
    """Return the cells of the row that starts at a line, and how many of the following lines belong to it."""
    number, line = start
    if '"' not in line:
        return _trimmed(line.split(separator)), 0
    reader = _reader(_continued(line, following, separator, width), separator, True)
    try:
        return _trimmed(next(reader)), reader.line_num - 1
    except csv.Error:
        if separator == "\t":  # raw TSV has no quoting, so this quote is text
            return _trimmed(line.split(separator)), 0
        if line.count('"') % 2 == 0:
            return _trimmed(next(_reader(iter([line]), separator, False))), 0
        raise UserError(f"{name}, line {number}: a quotation mark is never closed") from None


def _continued(line: str, following: Iterator[str], separator: str, width: int) -> Iterator[str]:
    """Yield a line, and on demand those that may be part of its row."""
    yield line
    size, tabs = len(line), line.count("\t")
    for more in following:
        size, tabs = size + len(more), tabs + more.count("\t")
        if size > MAX_ROW or (separator == "\t" and (tabs >= width or width == 1)):
            return
        yield more


def _reader(lines: Iterator[str], separator: str, strict: bool) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _trimmed(cells: Cells) -> Cells:
    return [cell.strip() for cell in cells]

"""The one reader of tables as people save them: Excel or any usual separator, a title on top, empty rows, a BOM."""

import csv
import io
import itertools
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from emotionet_schemas.errors import UserError

SEPARATORS = "\t,;|"
MAX_ROW = 4_000_000  # characters
MAX_TITLE_LINES = 100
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
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".xlsx":
                yield from itertools.chain.from_iterable(read_sheets(file, str(path), starts, wanted))
            else:
                yield from split_rows(read_lines(file, str(path)), str(path), starts, wanted)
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


def read_lines(file: BinaryIO, name: str) -> Iterator[Line]:
    """Yield the numbered lines of UTF-8 text."""
    text = io.TextIOWrapper(file, encoding="utf-8-sig")
    try:
        for number, line in enumerate(iter(partial(text.readline, MAX_ROW + 1), ""), 1):
            if len(line) > MAX_ROW:
                raise UserError(f"{name}, line {number}: over the limit of {MAX_ROW:,} characters a row")
            yield number, line
    except UnicodeDecodeError:
        raise UserError(f"{name} is not UTF-8 text: save it with the UTF-8 encoding") from None


def split_rows(
    lines: Iterator[Line], name: str, starts: Callable[[Cells], bool], wanted: str, separators: str = SEPARATORS
) -> Iterator[tuple[int, Cells]]:
    """Do the work of `read_rows` on lines from anywhere."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW + 1))
    for number, line in itertools.islice(lines, MAX_TITLE_LINES + 1):
        if 3 * line.count("\0") > len(line):  # UTF-16 without a BOM is valid UTF-8
            raise UserError(f"{name} is not UTF-8 text: save it with the UTF-8 encoding")
        cuts = {separator: _trimmed(next(_reader(iter([line]), separator, False))) for separator in separators}
        if fitting := [separator for separator, cells in cuts.items() if any(cells) and starts(cells)]:
            separator = max(fitting, key=lambda separator: len(cuts[separator]))
            yield number, cuts[separator]
            yield from _rows(lines, name, separator, len(cuts[separator]))
            return
    raise UserError(f"{name} does not start with {wanted}")


def _rows(lines: Iterator[Line], name: str, separator: str, width: int) -> Iterator[tuple[int, Cells]]:
    ahead: deque[Line] = deque()  # lines that were read in search of a closing quote
    while item := ahead.popleft() if ahead else next(lines, None):
        number, line = item
        if '"' not in line:
            cells = line.split(separator)
        else:
            more: list[Line] = []
            try:
                cells = next(_reader(_continued(line, more, ahead, lines, separator, width), separator, True))
            except csv.Error:
                ahead.extendleft(reversed(more))
                if separator == "\t":  # raw TSV has no quoting, so this quote is text
                    cells = line.split(separator)
                elif line.count('"') % 2 == 0:
                    cells = next(_reader(iter([line]), separator, False))
                else:
                    raise UserError(f"{name}, line {number}: a quotation mark is never closed") from None
        if any(cells := _trimmed(cells)):
            yield number, cells


def _continued(
    line: str, more: list[Line], ahead: deque[Line], lines: Iterator[Line], separator: str, width: int
) -> Iterator[str]:
    """Yield a line, and on demand those that may be part of its row. `more` collects them."""
    yield line
    size, tabs = len(line), line.count("\t")
    while item := ahead.popleft() if ahead else next(lines, None):
        more.append(item)
        size, tabs = size + len(item[1]), tabs + item[1].count("\t")
        if size > MAX_ROW or (separator == "\t" and (tabs >= width or width == 1)):
            return
        yield item[1]


def _reader(lines: Iterator[str], separator: str, strict: bool) -> Iterator[Cells]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _trimmed(cells: Cells) -> Cells:
    return [cell.strip() for cell in cells]

"""Prints rows as a table, CSV or JSON. The web's text stays text in a terminal and in a spreadsheet."""

import itertools
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from rich.cells import cell_len

# What moves a terminal's cursor or reverses its text. Python's `re` and Arrow's RE2 read this alike.
_CONTROLS = "\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_CONTROL = re.compile(f"[{_CONTROLS}]")
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_MEASURED_ROWS = 1000  # a table's columns are as wide as its first rows need
_WIDEST_PADDING = 100
_CHUNK_ROWS = 8192


def print_rows(schema: pa.Schema, batches: Iterable[pa.RecordBatch], style: str) -> None:
    """Print a stream of rows. `style` is table, csv or json."""
    print_text(formatted(schema, batches, style))


def print_text(pieces: Iterable[str]) -> None:
    """Print text as UTF-8, and end the program quietly if nothing reads it any more."""
    terminal = sys.stdout.isatty()
    try:
        sys.stdout.flush()
        for text in pieces:
            shown = "\n".join(map(printable, text.split("\n"))) if terminal else text
            sys.stdout.buffer.write(shown.encode())
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(0) from None


def print_table(rows: pa.Table, style: str) -> None:
    """Print rows that are all at hand."""
    print_rows(rows.schema, rows.to_batches(), style)


def formatted(schema: pa.Schema, batches: Iterable[pa.RecordBatch], style: str) -> Iterator[str]:
    """Yield the text of a stream of rows, piece by piece."""
    chunks = (batch.slice(at, _CHUNK_ROWS) for batch in batches for at in range(0, batch.num_rows, _CHUNK_ROWS))
    # A query that fails before its first row prints nothing.
    first = list(itertools.islice(chunks, 1))
    yield from {"table": _table, "csv": _csv, "json": _json}[style](schema, itertools.chain(first, chunks))


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _CONTROL.sub(lambda match: json.dumps(match[0])[1:-1].replace("\x7f", r"\u007f"), text)


def _table(schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> Iterator[str]:
    rows = (
        [printable(_shown(value)) for value in row]
        for batch in batches
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)
    )
    names, first = [printable(name) for name in schema.names], list(itertools.islice(rows, _MEASURED_ROWS))
    widths = [min(_WIDEST_PADDING, max(map(cell_len, column))) for column in zip(names, *first, strict=True)]
    numeric = [_is_number(kind) for kind in schema.types]
    for row in itertools.chain([names, ["-" * width for width in widths]], first, rows):
        pads = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        cells = (pad + cell if right else cell + pad for cell, pad, right in zip(row, pads, numeric, strict=True))
        yield "  ".join(cells).rstrip() + "\n"


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if value == 0 or abs(value) >= 0.001 else f"{value:.1e}"
    if isinstance(value, list | tuple):
        return ", ".join(map(_shown, value))
    return "" if value is None else _plain(value)


def _plain(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


def _csv(schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> Iterator[str]:
    yield ",".join(_csv_cells(pa.array(schema.names, pa.string())).to_pylist()) + "\n"
    for batch in batches:
        lines = pc.binary_join_element_wise(*map(_csv_cells, batch.columns), ",", null_handling="replace")
        yield "".join((line or '""') + "\n" for line in lines.to_pylist())  # readers skip an empty line


def _csv_cells(column: pa.Array) -> pa.Array:
    if _is_number(column.type) or pa.types.is_boolean(column.type):
        return column.cast(pa.string())
    if pa.types.is_nested(column.type):
        texts = pc.if_else(column.is_valid(), _json_values(column), None)
    else:
        texts = _texts(column)
        if pc.any(pc.match_substring_regex(texts, _FORMULA)).as_py():
            texts = pc.replace_substring_regex(texts, _FORMULA, r"'\1")
    # Some spreadsheets split at a semicolon or a tab as well, and would start a new cell there.
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(texts, r'[",;\t\r\n]'), quoted, texts)


def _json(schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> Iterator[str]:
    # An object with a repeated key would lose a column.
    names = [f"{name}_{i + 1}" if name in schema.names[:i] else name for i, name in enumerate(schema.names)]
    keys = [f"{', ' if i else '{'}{_json_text(name)}: " for i, name in enumerate(names)]
    before = "[\n"
    for batch in batches:
        parts = itertools.chain(*zip(keys, map(_json_values, batch.columns), strict=True))
        yield before + ",\n".join(pc.binary_join_element_wise(*parts, "}", "").to_pylist())
        before = ",\n"
    yield "[]\n" if before == "[\n" else "\n]\n"


def _json_values(column: pa.Array) -> pa.Array:
    """Encode each value as JSON, a column at a time, which is many times faster than `json` on each row."""
    kind = column.type
    if pa.types.is_floating(kind):
        texts = pc.if_else(pc.is_finite(column), column.cast(pa.string()), None)
    elif _is_number(kind) or pa.types.is_boolean(kind):
        texts = column.cast(pa.string())
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        offsets = pc.subtract(column.offsets, column.offsets[0])
        values = column.values[column.offsets[0].as_py() : column.offsets[-1].as_py()]
        items = type(column).from_arrays(offsets, _json_values(values), mask=column.is_null())
        texts = pc.binary_join_element_wise("[", pc.binary_join(items, ", "), "]", "")
    elif pa.types.is_struct(kind):
        pairs = ((f"{', ' if i else ''}{_json_text(kind[i].name)}: ", v) for i, v in enumerate(column.flatten()))
        parts = (part for key, values in pairs for part in (key, _json_values(values)))
        texts = pc.if_else(column.is_valid(), pc.binary_join_element_wise("{", *parts, "}", ""), None)
    elif pa.types.is_map(kind):
        texts = _json_values(column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    else:
        plain = _texts(column)
        special = pc.match_substring_regex(plain, f'["\\\\{_CONTROLS}]').fill_null(False)
        escaped = pa.array([_json_text(text) for text in plain.filter(special).to_pylist()], pa.string())
        texts = pc.replace_with_mask(pc.binary_join_element_wise('"', plain, '"', ""), special, escaped)
    return texts.fill_null("null")


def _json_text(text: str) -> str:
    return printable(json.dumps(text, ensure_ascii=False))


def _texts(column: pa.Array) -> pa.Array:
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return column.cast(pa.string())
    return pa.array([None if value is None else _plain(value) for value in column.to_pylist()], pa.string())


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))

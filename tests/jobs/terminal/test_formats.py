import csv
import datetime
import io
import json
import subprocess
import sys

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emotionet_jobs.terminal.formats import formatted

quick = settings(max_examples=60, derandomize=True, deadline=None)
texts = st.none() | st.text(st.characters(codec="utf-8") | st.sampled_from('"\\,;\n\r\t=\x1b\x9b'), max_size=8)
SCHEMA = pa.schema([("text", pa.string()), ("words", pa.list_(pa.string())), ("n", pa.int64()), ("p", pa.float64())])
rows = st.lists(
    st.fixed_dictionaries(
        {
            "text": texts,
            "words": st.none() | st.lists(texts, max_size=3),
            "n": st.none() | st.integers(-(2**63), 2**63 - 1),
            "p": st.none() | st.floats(-1e9, 1e9),
        }
    ),
    max_size=5,
)


def text_of(table, style):
    return "".join(formatted(table.schema, table.to_batches(max_chunksize=2), style))


def cells(table):
    return list(csv.reader(io.StringIO(text_of(table, "csv"), newline="")))


@quick
@given(rows)
def test_json_reads_back_as_the_rows(rows):
    assert json.loads(text_of(pa.Table.from_pylist(rows, SCHEMA), "json")) == rows


@quick
@given(rows)
def test_csv_reads_back_as_the_rows_and_holds_no_formula(rows):
    header, *lines = cells(pa.Table.from_pylist(rows, SCHEMA))
    assert header == SCHEMA.names
    for (text, words, n, p), row in zip(lines, rows, strict=True):
        assert text in (row["text"] or "", f"'{row['text']}")
        assert not text.lstrip(" \t\r\n").startswith(tuple("=+-@"))
        assert [json.loads(cell or "null") for cell in (words, n, p)] == [row["words"], row["n"], row["p"]]


@quick
@given(rows)
def test_a_table_has_one_line_a_row_and_no_control_character(rows):
    text = text_of(pa.Table.from_pylist(rows, SCHEMA), "table")
    assert len(text.splitlines()) == len(rows) + 2
    assert not set(text) & set("\x1b\x9b\r\t")


def test_a_formula_becomes_text_and_a_negative_number_stays_a_number():
    table = pa.table({"=name": ["=1+1", "a=b"], "yaw": pa.array([-1.5, 0.1], pa.float32())})
    assert cells(table) == [["'=name", "yaw"], ["'=1+1", "-1.5"], ["a=b", "0.1"]]


def test_a_lone_null_is_not_an_empty_line():
    assert cells(pa.table({"a": [None, "x"]})) == [["a"], [""], ["x"]]


def test_json_keeps_every_kind_of_column_and_repeated_names():
    columns = [
        pa.array([float("nan")]),
        pa.array([b"\x00\xff"]),
        pa.array([datetime.date(2016, 6, 27)]),
        pa.array([[{"x": 1, "ok": True}, None]]),
        pa.array([[("k", 2)]], pa.map_(pa.string(), pa.int32())),
        pa.array([None]),
    ]
    (row,) = json.loads(text_of(pa.table(columns, names=list("aabcde")), "json"))
    assert row == {
        "a": None,
        "a_2": "00ff",
        "b": "2016-06-27",
        "c": [{"x": 1, "ok": True}, None],
        "d": [{"key": "k", "value": 2}],
        "e": None,
    }


@pytest.mark.parametrize("style", ["table", "csv", "json"])
def test_a_closed_pipe_ends_the_output_quietly(style):
    code = "import pyarrow, emotionet_jobs.terminal.formats as o\n"
    code += f"o.print_table(pyarrow.table({{'n': range(10**5)}}), {style!r})"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)

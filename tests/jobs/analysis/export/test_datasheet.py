import hashlib
import os
import subprocess
import tomllib

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from emotionet_jobs.analysis.export import datasheet, destination
from emotionet_jobs.terminal.formats import printable
from emotionet_udf.recognition.model import Model
from support.exports import LAYOUTS, export, facts, rows
from support.launch import ROOT

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
MARKDOWN = MarkdownIt().enable("table")


def verifies(folder):
    return not subprocess.run(["sha256sum", "--check", "--strict", "--quiet", "SHA256SUMS"], cwd=folder).returncode


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_says_what_it_holds(many, tmp_path, layout):
    options = "--au", "12:C+", "--limit", 12, "--seed", 3
    held = rows(export(many, tmp_path / "manifest-of-it", "--as", "manifest", *options))
    out = export(many, tmp_path / "set", "--as", layout, *options)
    said, text = facts(out), (out / "README.md").read_text(encoding="utf-8")
    assert (said["emotionet"], said["model"]["id"], said["model"]["shipped"]) == (VERSION, Model.load().id, True)
    assert (said["options"], said["split"]["seed"]) == ({"aus": ["12:C+"], "limit": 12}, 3)
    counts = said["counts"]
    assert (counts["faces"], counts["photos"], counts["reviewed"]) == (12, held["image_id"].nunique(), 0)
    assert counts["splits"] == {split: (held["split"] == split).sum() for split in ("train", "test")}
    assert {"au": 4, "present": (held["au04"] > 0).sum(), "seen": held["au04"].count()} in counts["aus"]
    licences = held["licence"].fillna("").value_counts().to_dict()
    assert {row["value"] or "": row["count"] for row in said["licences"]} == licences
    listing = (out / "SHA256SUMS").read_bytes()
    expected = [VERSION, Model.load().id, "model-labelled unless reviewed", hashlib.sha256(listing).hexdigest()]
    assert [words for words in (*expected, *said["selection"], *licences) if words not in text] == []

    files = [path for path in out.rglob("*") if path.is_file()]
    assert (len(listing.splitlines()), verifies(out)) == (len(files) - 3, True)
    assert (export(many, tmp_path / "again", "--as", layout, *options) / "SHA256SUMS").read_bytes() == listing
    (out / listing.decode().split()[-1]).write_text("changed")
    assert not verifies(out)


def test_checksums_take_any_file_name(tmp_path):
    (tmp_path / "videos").mkdir()
    for name in "two\nlines", "back\\slash", os.fsdecode(b"caf\xe9"), " space":
        (tmp_path / "videos" / name).write_text("x")
    destination.write_checksums(tmp_path)
    assert (len((tmp_path / "SHA256SUMS").read_bytes().splitlines()), verifies(tmp_path)) == (4, True)


def test_it_warns_of_local_paths_and_of_another_model(covered, tmp_path):
    text = (export(covered.location, tmp_path / "own") / "README.md").read_text()
    assert ("full paths" in text, "not the one that ships" in text) == (True, True)
    assert (
        "full paths"
        not in (export(covered.location, tmp_path / "hub", "--as", "huggingface") / "README.md").read_text()
    )


def test_the_webs_text_stays_text_in_the_card(odd, tmp_path):
    where = "caption <> '\n---\nconfigs: [x](y)\n# `'"
    export(odd, tmp_path, "--as", "huggingface", "--per-category", 1, "--category", "caption", "--where", where)
    _, header, body = (tmp_path / "README.md").read_text().split("---\n", 2)
    assert set(yaml.safe_load(header)) == {"task_categories", "tags", "configs"}
    html = MARKDOWN.render(body)
    assert ("&lt;script&gt;" in html, "<script" in html, "<a " in html, html.count("<h1")) == (True, False, False, 1)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text("`\\|<b>[]()*#-~ \n\r\t\x00\u202e&;", max_size=12).filter(str.split))
@example("``` x")
def test_any_text_is_one_span_of_code(text):
    (line,) = (token for token in MARKDOWN.parse(f"- {datasheet._quoted(text)}: 1") if token.type == "inline")
    expected = [("code_inline", printable(" ".join(text.split()))), ("text", ": 1")]
    assert [(token.type, token.content) for token in line.children] == expected


def test_the_citation_is_of_this_version():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text())
    assert {"authors", "cff-version", "message", "title"} <= set(citation)
    assert citation["version"] == VERSION

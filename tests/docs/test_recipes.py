"""Runs every example of the page on querying, on a lake large enough for each to find something."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from emotionet_jobs import api
from emotionet_jobs.cli.demo import PHOTOS
from emotionet_schemas.tables import TABLES
from emotionet_schemas.views import views
from support import manual
from support.made_up_lake import make_lake

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    make_lake(folder / "lake", faces=2500, batch=4000)
    shutil.copytree(PHOTOS, folder / "photos")
    shutil.copy(PHOTOS / "collins.jpg", folder / "photo.jpg")
    return folder


def test_every_example_gives_an_answer(emotionet, spark, folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    api.register(spark, "lake")
    blocks = manual.blocks(DOCS / "querying.md")
    assert blocks
    names = {}
    for language, _, code, _ in blocks:
        if language == "sh":
            for line in code.splitlines():
                command, _, target = line.partition(" > ")
                result = emotionet(*shlex.split(command)[1:])
                assert result.output and not re.search(r"\b0 faces", result.output), line
                if target:
                    Path(target).write_text(result.stdout, encoding="utf-8")
        elif language == "sql":
            with api.connect("lake") as db:
                assert list(map(tuple, spark.sql(code).collect())) == db.sql(code).fetchall() != [], code
        elif language == "python":
            exec(code, names)
            assert len(capsys.readouterr().out.splitlines()) > 1, code


def test_the_page_on_tables_names_every_view_table_and_column(folder):
    named = set(re.findall(r"`(\w+)`", (DOCS / "tables.md").read_text(encoding="utf-8")))
    with api.connect(folder / "lake") as db:
        columns = {column for name in (*TABLES, "expressions", "outcomes") for column in db.view(name).columns}
    assert {*TABLES, *views(), *(re.sub(r"^au\d\d", "au01", column) for column in columns)} <= named

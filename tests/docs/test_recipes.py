"""Runs every example of the pages on querying and Python, as written."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from emotionet_jobs import api
from emotionet_jobs.cli.demo import PHOTOS
from emotionet_schemas.tables import TABLES
from emotionet_schemas.views import views
from support.made_up_lake import make_lake
from support.videos import make_video

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    make_lake(folder / "lake", faces=2500, batch=4000)
    make_video(folder / "clip.mp4", frames=5, height=360)
    shutil.copytree(PHOTOS, folder / "photos")
    shutil.copy(PHOTOS / "collins.jpg", folder / "photo.jpg")
    return folder


@pytest.mark.parametrize("page", ["querying.md", "python.md"])
def test_every_example_gives_an_answer(emotionet, spark, folder, page, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    api.register(spark, "lake")
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", (DOCS / page).read_text(encoding="utf-8"), re.M | re.S)
    assert blocks
    names = {}
    for language, code in blocks:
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
        else:
            # The JVM keeps the working directory that it started in.
            exec(code.replace('load("photos")', f"load({str(folder / 'photos')!r})"), names)
            assert len(capsys.readouterr().out.splitlines()) > 1, code


def test_the_page_on_tables_names_every_view_table_and_column(folder):
    named = set(re.findall(r"`(\w+)`", (DOCS / "tables.md").read_text(encoding="utf-8")))
    with api.connect(folder / "lake") as db:
        columns = {column for name in (*TABLES, "expressions", "outcomes") for column in db.view(name).columns}
    assert {*TABLES, *views(), *(re.sub(r"^au\d\d", "au01", column) for column in columns)} <= named

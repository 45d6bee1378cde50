"""Fixtures for crawls of loopback into tmp_path/lake. Tests name it as a plugin: PYTEST_DONT_REWRITE."""

import json

import pytest
from typer.testing import CliRunner

from emotionet_jobs.cli.app import app
from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from support import one_process


@pytest.fixture
def options(tmp_path):
    """The options of a crawl of loopback into tmp_path/lake, with these settings."""

    def make(**settings):
        lines = (f"{name} = {json.dumps(value)}\n" for name, value in ({"host_rate": 1000} | settings).items())
        (tmp_path / "settings.toml").write_text("".join(lines))
        return ["--lake", tmp_path / "lake", "--settings", tmp_path / "settings.toml", "--allow-private-hosts"]

    return make


@pytest.fixture
def rows(tmp_path):
    def select(query):
        with duckdb_views.connect(Lake.open(tmp_path / "lake")) as connection:
            return connection.execute(query).fetchall()

    return select


@pytest.fixture
def listed(tmp_path):
    def write(lines):
        (tmp_path / "urls.txt").write_text("\n".join(lines))
        return tmp_path / "urls.txt"

    return write


@pytest.fixture
def no_jvm(monkeypatch):
    """Like `emotionet`, with Spark's tasks run in this process."""
    one_process.install(monkeypatch)

    def invoke(*arguments):
        result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    return invoke

from pathlib import Path

import pytest
from typer.testing import CliRunner

from emotionet_jobs.cli.app import app
from emotionet_jobs.cli.demo import lay_out_photos
from emotionet_jobs.cluster import session
from emotionet_jobs.lake.commits import Lake
from support import one_process
from support.coded_lake import copy_of_lake
from support.served import served
from support.study import Study

SHARED = (Path(__file__).parents[2] / "shared" / "data").resolve()


@pytest.fixture(scope="session")
def spark():
    return session.start("local[2]")


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the third-party photos in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def emotionet(spark):
    """Run a command in this process, on the shared Spark session, and return its result."""

    def invoke(*arguments):
        result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    return invoke


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """The shipped photos in keyword folders, with an exact copy, a smaller copy and a broken file."""
    root = tmp_path_factory.mktemp("photos")
    lay_out_photos(root)
    return root


@pytest.fixture(scope="session")
def lake(emotionet, photos, tmp_path_factory):
    """A lake of `photos`. Tests only read it."""
    path = tmp_path_factory.mktemp("lake")
    emotionet("run", photos, "--lake", path)
    return Lake.open(path)


@pytest.fixture
def study(tmp_path, monkeypatch):
    one_process.install(monkeypatch)
    monkeypatch.chdir(tmp_path)
    return Study(tmp_path)


@pytest.fixture
def coded(study, tmp_path_factory):
    """A small lake of `study`'s own, to review."""
    return copy_of_lake(tmp_path_factory, study.lake)


@pytest.fixture
def site(coded):
    """The address at which that lake is served."""
    with served(coded) as address:
        yield address

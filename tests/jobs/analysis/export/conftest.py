import pytest

from support.covered_lake import covered_lake
from support.made_up_lake import make_lake
from support.odd_lake import odd_lake


@pytest.fixture(scope="session")
def odd(tmp_path_factory):
    return odd_lake(tmp_path_factory.mktemp("odd")).location


@pytest.fixture(scope="session")
def covered(tmp_path_factory):
    return covered_lake(tmp_path_factory.mktemp("covered") / "lake")


@pytest.fixture(scope="session")
def many(tmp_path_factory):
    return make_lake(tmp_path_factory.mktemp("many") / "lake", faces=1500, batch=2000).location

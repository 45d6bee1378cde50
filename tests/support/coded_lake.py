"""A small real lake, under the frozen model, for tests of reviews."""

import shutil

import pytest

from emotionet_jobs.lake import duckdb_views
from emotionet_jobs.lake.commits import Lake
from support.one_process import install
from support.study import Study
from support.traces import IDS

SMILE, STERN = f"{IDS['C']}-0", f"{IDS['H']}-0"
_MADE = []


def copy_of_lake(factory, place):
    """Return a lake with two faces, a near copy and a photo with no face."""
    if not _MADE:
        study = Study(factory.mktemp("coded"))
        with pytest.MonkeyPatch.context() as patch:
            install(patch)
            study.put(joy_one="C", joy_half="c", pride_two="H", pride_rocket="R")
            study.do("run", study.root / "joy", study.root / "pride")
        _MADE.append(study.lake)
    return Lake.open(shutil.copytree(_MADE[0], place))


def faces(lake, view="expressions"):
    return {row["face_id"]: row for row in duckdb_views.select(lake, f"FROM {view}").to_pylist()}

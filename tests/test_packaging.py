"""What an install is made of: the declared bounds, the pins, and the files that ship."""

import hashlib
import tomllib
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.version import Version

from emotionet_udf.faces.litert import NETWORKS
from support.launch import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DECLARED = [Requirement(line) for line in PROJECT["dependencies"] + PROJECT["optional-dependencies"]["s3"]]


def pins(name):
    lines = [line.split("==") for line in (ROOT / name).read_text().splitlines() if not line.startswith("#")]
    return {package: Version(version) for package, version in lines}


def test_the_pins_meet_what_is_declared():
    pinned = pins("pins.txt")
    assert [str(wanted) for wanted in DECLARED if pinned[wanted.name] not in wanted.specifier] == []


def test_the_oldest_pins_are_the_lower_bounds():
    bounds = {
        wanted.name: next(Version(bound.version) for bound in wanted.specifier if bound.operator == ">=")
        for wanted in DECLARED
        if not wanted.marker
    }
    assert {name: pins("pins-oldest.txt")[name] for name in bounds} == bounds


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    (path,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path_factory.mktemp("wheel")), versions=["standard"])
    return zipfile.Path(path)


def test_the_wheel_holds_the_networks_of_mediapipes_release_with_their_credit(wheel):
    shipped = wheel / NETWORKS.relative_to(ROOT).as_posix()
    sums = [line.split() for line in (shipped / "SHA256SUMS").read_text().splitlines()]
    assert {name for _, name in sums} == {path.relative_to(NETWORKS).as_posix() for path in NETWORKS.rglob("*.tflite")}
    assert [hashlib.sha256((shipped / name).read_bytes()).hexdigest() for _, name in sums] == [it for it, _ in sums]
    assert "Apache" in (shipped / "CREDITS.md").read_text()

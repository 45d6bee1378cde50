"""The rules of docs/architecture.md, checked on every import of the source, lazy ones too."""

import ast
import graphlib
from collections import Counter

import pytest

from support.launch import ROOT

HOMES = {"emotionet_jobs": "jobs", "emotionet_crawler": "crawler", "emotionet_schemas": "schemas", "emotionet_udf": "."}
# From the top down. A part may import itself and the layers below its own.
PACKAGES = ["emotionet_jobs", "emotionet_crawler emotionet_udf", "emotionet_schemas"]
PARTS = {
    "emotionet_jobs": [
        "cli api worker_daemon",
        "webapp",
        "review",
        "stages analysis training",
        "inputs",
        "lake cluster",
        "terminal",
    ],
    "emotionet_udf": [
        "spark ksda",
        "video",
        "photos learning",
        "recognition copies",
        "features",
        "faces",
        "imaging",
    ],
    "emotionet_crawler": ["sources", "download vocabulary", "settings", "urls", "failures"],
}
CONFINED = {
    "sklearn": ("emotionet_udf.learning.", "emotionet_jobs.training."),
    "pyspark": ("emotionet_udf.spark.", "emotionet_jobs."),
    "torch": (),
}
MOST_MODULES = 15

FILES = {
    ".".join(path.relative_to(ROOT / home).with_suffix("").parts).removesuffix(".__init__"): path
    for package, home in HOMES.items()
    for path in (ROOT / home / package).rglob("*.py")
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else node.module for name in names)


IMPORTS = {module: set(imported(path)) for module, path in FILES.items()}


def is_above(layers, upper, lower):
    depths = {part: depth for depth, layer in enumerate(layers) for part in layer.split()}
    return depths[upper] < depths[lower]


def may_import(module, other):
    (package, part, *_), (other_package, other_part, *_) = (f"{name}.".split(".") for name in (module, other))
    if package != other_package:
        return is_above(PACKAGES, package, other_package)
    return part == other_part or package not in PARTS or is_above(PARTS[package], part, other_part)


@pytest.mark.parametrize(
    ("module", "other"),
    [
        ("emotionet_udf.photos", "emotionet_jobs.api"),
        ("emotionet_jobs.lake.packs", "emotionet_jobs.cluster.tasks"),
        ("emotionet_udf.imaging.picture", "emotionet_udf.faces.face"),
    ],
)
def test_the_rule_refuses_imports_upwards_and_sideways(module, other):
    assert not may_import(module, other)


def test_imports_point_down():
    edges = [(module, other) for module, others in IMPORTS.items() for other in others if other in FILES]
    assert len(edges) > 100
    assert [edge for edge in edges if not may_import(*edge)] == []


def test_no_import_cycle():
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) >= set(FILES)


@pytest.mark.parametrize("library", CONFINED)
def test_heavy_libraries_stay_in_their_folders(library):
    users = [module for module, others in IMPORTS.items() if library in {name.split(".")[0] for name in others}]
    assert [module for module in users if not module.startswith(CONFINED[library])] == []


def test_folders_are_small():
    sizes = Counter(path.parent for path in FILES.values() if path.stem != "__init__")
    assert {folder: size for folder, size in sizes.items() if size > MOST_MODULES} == {}


def test_a_name_is_shared_only_by_one_job_in_two_layers():
    names = Counter(path.stem for path in FILES.values() if path.stem != "__init__")
    assert {name for name, count in names.items() if count > 1} <= {"ksda", "url_lists"}

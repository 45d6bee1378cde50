import shutil

import pytest

from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.stages import filter
from support.answers import ask, outcomes
from support.crashes import assert_same, assert_tidy, views
from support.loopback import reply
from support.one_process import install
from support.study import Study
from support.traces import IDS, PHOTOS, stored

pytest_plugins = ["support.loopback"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("whole"))
    with pytest.MonkeyPatch.context() as patch:
        install(patch)
        study.put(joy_one="C", joy_half="c", joy_two="H")
        study.do("run", study.root / "joy", "--batch-size", 1)
    return study


@pytest.fixture
def whole(made, study):
    """The views of a lake of three batches, of which `study` has a copy."""
    return views(Lake.open(shutil.copytree(made.lake, study.lake)))


@pytest.fixture
def no_sources(made):
    (made.root / "joy").rename(made.root / "away")
    yield
    (made.root / "away").rename(made.root / "joy")


def zero(study, table, photo):
    ((pack, offset),) = ask(study.lake, f"SELECT pack, pack_offset FROM {table} WHERE image_id = '{IDS[photo]}'")
    with (study.lake / pack).open("r+b") as file:
        file.seek(offset + 8000)
        file.write(bytes(2048))
    return pack


def assert_repaired(study, whole, capsys, *named):
    assert "is damaged" in study.error("check")
    said = capsys.readouterr().err
    assert all(name in said for name in named)
    study.do("check", "--repair")
    assert_same(views(Lake.open(study.lake)), whole)
    if "crops" not in named[0]:  # where the originals were deleted, their pointers lead nowhere
        assert_tidy(study.lake)


@pytest.mark.parametrize(
    "name",
    [
        "downloads/00000001",
        "downloads/00000002",
        "images/00000000",
        "images/00000002",
        "duplicates/00000001",
        "models/00000000",
    ],
)
def test_a_missing_commit_is_named_at_once_and_made_again(study, whole, capsys, name):
    (study.lake / f"{name}.parquet").unlink()
    assert f"{name}.parquet is missing" in study.error("run")
    assert_repaired(study, whole, capsys, name)


def test_lost_downloads_are_salvaged_from_the_packs(study, whole, capsys, no_sources):
    (study.lake / "downloads/00000001.parquet").write_bytes(b"PAR1")
    assert_repaired(study, whole, capsys, "downloads/00000001.parquet cannot be read")


def test_a_flipped_bit_in_a_commit_is_noticed(study, whole, capsys):
    path = min((study.lake / "annotations").iterdir())
    data = bytearray(path.read_bytes())
    data[40] ^= 1
    path.write_bytes(data)
    assert_repaired(study, whole, capsys, path.name)


def test_a_query_never_answers_from_a_table_with_a_hole(study, whole):
    min((study.lake / "annotations").iterdir()).unlink()
    assert "00000000.parquet is missing" in study.error("query")


def test_what_cannot_be_derived_is_listed_as_lost(study, whole, capsys):
    (study.lake / "sightings/00000000.parquet").unlink()
    study.do("check", "--repair")
    assert "Lost: sightings/00000000.parquet: the keywords and credits" in capsys.readouterr().err


def test_a_lost_pack_of_crops_is_made_again_even_from_the_files(study, whole, capsys):
    ((pack,),) = ask(study.lake, "SELECT min(pack) FROM annotations")
    (study.lake / pack).unlink()
    shutil.rmtree(study.lake / "originals")
    assert_repaired(study, whole, capsys, f"{pack} is missing")


def test_a_damaged_crop_gets_no_labels(study, whole, capsys):
    pack = zero(study, "annotations", "H")
    assert IDS["H"] in study.error("annotate", "--no-emotions")
    assert ask(study.lake, "SELECT image_id FROM expressions") == [(IDS["C"],)]
    study.do("annotate", "--emotions")
    assert_repaired(study, whole, capsys, pack)
    assert ask(study.lake, "SELECT count(*) FROM annotations GROUP BY model_id") == [(2,), (2,)]


def test_a_damaged_original_is_read_again(study, whole, capsys):
    assert_repaired(study, whole, capsys, zero(study, "downloads", "C"))


def test_a_pending_image_without_its_original_costs_one_row_until_it_is_fetched_again(study, whole, sites):
    site = sites()
    site.routes["/rocket.jpg"] = reply(PHOTOS["R"])
    (study.root / "list.txt").write_text(f"{site.url}/rocket.jpg\n")
    study.do("crawl", "list.txt", "--allow-private-hosts")
    shutil.rmtree(study.lake / "originals")
    assert IDS["R"] in study.error("run")
    study.do("run")
    assert ask(study.lake, "SELECT status FROM outcomes WHERE host IS NOT NULL") == [("failed",)]
    study.do("check", "--repair", "--allow-private-hosts")
    assert ask(study.lake, "SELECT status FROM outcomes WHERE host IS NOT NULL") == [("no_face",)]


def test_labels_outlast_bytes_that_are_lost_for_good(study, whole, capsys, no_sources):
    zero(study, "annotations", "C")
    shutil.rmtree(study.lake / "originals")
    assert "is damaged" in study.error("check", "--repair")
    assert f"Lost: the original and crops of image {IDS['C']}" in capsys.readouterr().err
    assert_same(views(Lake.open(study.lake)), whole)
    study.do("forget", "--image", IDS["C"])
    study.do("check")
    assert stored(study.lake) == {"H"}


@pytest.mark.parametrize("write", range(4, 30, 8))
def test_a_repair_that_is_killed_can_be_repeated(study, whole, write):
    zero(study, "downloads", "C")
    (study.lake / "images/00000000.parquet").unlink()
    assert study.begin("check", "--repair", kill_at=write).finish().killed
    study.do("check", "--repair")
    assert_same(views(Lake.open(study.lake)), whole)


def test_redetect_gives_the_rows_of_a_new_lake_though_it_is_killed(study, made, monkeypatch):
    examine = filter.examine
    with monkeypatch.context() as earlier:  # a detector that misses the largest copy's face
        earlier.setattr(filter, "_GENERATION", 1)
        earlier.setattr(
            filter, "examine", lambda data, **how: examine(PHOTOS["R"] if data == PHOTOS["C"] else data, **how)
        )
        study.do("run", made.root / "joy", "--batch-size", 1)
    assert outcomes(study.lake, made.root)["joy/half.jpg"] == "annotated"
    for moment in ("replace images/00000001", "replace annotations/"):
        assert study.begin("run", "--redetect", kill_at=moment).finish().killed
    study.do("run", "--redetect")
    assert_same(views(Lake.open(study.lake)), views(Lake.open(made.lake)))
    assert_tidy(study.lake)
    study.do("check")

import shutil

import pyarrow as pa
import pytest

from emotionet_jobs.lake import appends, duckdb_views, forgetting, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import PackReader
from emotionet_jobs.lake.storage import Disk
from emotionet_schemas.errors import UserError
from support.answers import ask, outcomes
from support.crashes import assert_same, views

HOPPER = ("pride/hopper.jpg", "pride/hopper_small.jpg")


@pytest.fixture
def copy(lake, tmp_path):
    return shutil.copytree(lake.location, tmp_path / "lake")


def traces(lake, like):
    """Every stored run of bytes of the images with such a URL."""
    query = " UNION ALL ".join(
        f"SELECT pack, pack_offset, pack_length FROM {table} WHERE url LIKE '{like}'"
        for table in ("downloads", "images", "(SELECT url, unnest(faces, recursive := true) FROM images)")
    )
    with PackReader(lake) as packs:
        return [packs.read(row) for row in duckdb_views.select(lake, query).to_pylist()]


def holds(path, pieces):
    stored = b"".join(pack.read_bytes() for pack in path.rglob("*") if pack.is_file())
    return [piece in stored for piece in pieces]


def test_forgetting_a_copy_removes_the_whole_family_and_nothing_else(emotionet, lake, photos, copy):
    emotionet("forget", "--lake", copy, "--url", photos / HOPPER[1])
    assert outcomes(copy, photos) == outcomes(lake, photos) | dict.fromkeys(HOPPER, "forgotten")
    assert holds(copy, traces(lake, "%hopper%")) == [False] * 6
    assert traces(Lake.open(copy), "%collins%") == traces(lake, "%collins%")
    for table in ("sightings", "images", "annotations"):
        assert ask(copy, f"SELECT url FROM {table} WHERE url LIKE '%hopper%'") == []


def test_forgotten_bytes_stay_out_under_any_name(emotionet, lake, photos, copy, tmp_path):
    ((image_id,),) = ask(lake, "SELECT image_id FROM expressions WHERE url LIKE '%hopper%'")
    emotionet("forget", "--lake", copy, "--image", image_id)
    renamed = shutil.copy(photos / HOPPER[1], tmp_path / "renamed.jpg")
    emotionet("run", photos, renamed, "--lake", copy)
    assert ask(copy, "SELECT count(*) FROM outcomes WHERE status = 'forgotten'") == [(3,)]
    assert ask(copy, "SELECT count(*) FROM sightings WHERE url LIKE '%hopper%' OR url LIKE '%renamed%'") == [(0,)]
    assert not any(holds(copy, traces(lake, "%hopper%")))


def test_a_crash_at_any_step_hides_the_face_at_once_and_is_finished_later(lake, photos, tmp_path, monkeypatch):
    wanted = forgetting.tombstones([str(photos / HOPPER[0])], [], [])
    replace, results = Disk.replace, []
    for survived in range(99):
        path, allowed = shutil.copytree(lake.location, tmp_path / str(survived)), iter(range(survived))
        monkeypatch.setattr(Disk, "replace", lambda *given, allowed=allowed: (next(allowed), replace(*given)))
        try:
            with runs.writing(Lake.open(path)) as writer:
                forgetting.forget(writer, wanted)
            break
        except (StopIteration, RuntimeError):
            monkeypatch.undo()
        assert ask(path, "SELECT url FROM expressions WHERE url LIKE '%hopper%'") == []
        with runs.writing(Lake.open(path)) as writer:
            forgetting.forget(writer)
        assert not any(holds(path, traces(lake, "%hopper%")))
        results.append(views(writer))
    assert len(results) >= 7
    for result in results:
        assert_same(result, views(writer))


def test_a_domain_covers_its_subdomains_only(copy):
    barred = ["http://example.org/a", "HTTPS://me@Img.Example.ORG.:8443/b"]
    allowed = ["http://notexample.org/a", "http://example.org.uk/", "http://other.test/?from=example.org"]
    with runs.writing(Lake.open(copy)) as lake:
        forgetting.forget(lake, forgetting.tombstones([], ["https://Example.org/page"], []))
    parts = appends.unforgotten(lake, pa.table({"url": barred + allowed}))
    assert [part["url"].to_pylist() for part in parts] == [allowed, barred]


@pytest.mark.parametrize(("domains", "images"), [([], []), (["a b"], []), ([""], []), ([], ["1234"])])
def test_a_request_that_names_nothing_is_refused(domains, images):
    with pytest.raises(UserError):
        forgetting.tombstones([], domains, images)

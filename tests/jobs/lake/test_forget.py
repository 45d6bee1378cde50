import itertools
import shutil

import pyarrow as pa
import pytest
from PIL import Image

from emotionet_crawler.sources.hits import Hit
from emotionet_jobs.cluster import session
from emotionet_jobs.lake import appends, duckdb_views, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.packs import PackReader
from emotionet_jobs.lake.upkeep import tombstones
from emotionet_jobs.stages.crawl import folders
from emotionet_jobs.stages.crawl.sightings import Sightings, secret_files
from emotionet_schemas.errors import UserError
from support.answers import ask, outcomes
from support.launch import FROZEN
from support.pictures import photo
from support.traces import IDS, stored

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


def statuses(study):
    return outcomes(study.lake, study.root)


def test_a_kill_at_any_write_hides_the_face_at_once_and_the_next_command_finishes(study):
    study.put(a_one="C", a_two="H", a_small="h")
    study.do("run", "a")
    whole = shutil.copytree(study.lake, study.root / "whole")
    for write in [*range(7, 40, 4), *range(40, 999, 20)]:
        killed = study.begin("forget", "--url", "a/two.jpg", kill_at=write).finish().killed
        if ask(study.lake, "FROM forgotten_images"):
            assert ask(study.lake, "SELECT image_id FROM expressions") == [(IDS["C"],)]
        study.do("dedup")
        assert stored(study.lake) == {"C"}
        assert statuses(study) == {"a/one.jpg": "annotated", "a/two.jpg": "forgotten", "a/small.jpg": "forgotten"}
        if not killed:
            break
        shutil.rmtree(study.lake)
        shutil.copytree(whole, study.lake)
    assert write > 15


def test_each_content_of_an_overwritten_file_is_untouched_or_wholly_erased(study):
    for content in "CH":
        study.put(a_one=content)
        study.do("run", "a")
    study.do("forget", "--image", IDS["C"])
    assert (stored(study.lake), statuses(study)) == ({"H"}, {"a/one.jpg": "annotated"})
    study.do("check")
    study.do("forget", "--image", IDS["H"])
    assert stored(study.lake) == set()


def test_the_pack_of_a_run_that_lost_a_race_is_erased_too(study):
    study.put(a_one="C", b_two="H")
    slow = study.begin("crawl", "a", "b", pause_at="create downloads/")
    (study.root / "b/two.jpg").rename(study.root / "two.jpg")  # so that only the slow run's pack has it
    study.do("crawl", "a")
    slow.finish()
    study.do("forget", "--image", IDS["C"])
    assert stored(study.lake) == {"H"}


def test_a_run_that_reads_forgotten_bytes_after_another_has_settled_them_keeps_none(study):
    study.put(a_one="C", b_same="C", b_other="H")
    study.do("run", "a")
    study.do("forget", "--url", "a/one.jpg")
    with runs.writing(Lake.open(study.lake)) as slow:
        study.do("crawl", "b/same.jpg")
        files = [(study.root / "b" / name) for name in ("same.jpg", "other.jpg")]
        versions = [f"{file.stat().st_size}-{file.stat().st_mtime_ns}" for file in files]
        pending = pa.table({"url": [file.as_uri() for file in files], "version": versions})
        assert appends.commit_downloads(slow, folders.read(session.start(), slow, pending)) == 1
    study.do("dedup")
    assert stored(study.lake) == {"H"}


def test_a_copy_that_is_not_filtered_yet_goes_too(study):
    study.put(a_one="C", b_half="c", b_other="H")
    study.do("run", "a")
    study.do("crawl", "b")
    study.do("forget", "--url", "a/one.jpg")
    assert stored(study.lake) == {"H"}
    study.do("run")
    assert statuses(study) == {"a/one.jpg": "forgotten", "b/half.jpg": "forgotten", "b/other.jpg": "annotated"}


@pytest.mark.parametrize("moment", ["create downloads/", "create images/", "create annotations/"])
def test_a_running_job_goes_on_and_keeps_nothing(study, moment):
    study.put(a_one="C", a_same="C", a_two="H")
    run = study.begin("run", "a", pause_at=moment)
    forget = study.begin("forget", "--url", "a/one.jpg")
    assert forget.is_alive()  # it may not succeed while the run holds the image
    assert (run.finish().error, forget.finish().error) == (None, None)
    assert stored(study.lake) == {"H"}
    assert statuses(study) == {"a/one.jpg": "forgotten", "a/same.jpg": "forgotten", "a/two.jpg": "annotated"}


def test_barring_one_of_two_equal_files_leaves_the_other_whole(study):
    study.put(a_one="C", a_same="C")
    Lake.open(study.lake, create=True)
    study.do("forget", "--url", "a/one.jpg", "--in-advance")
    study.do("run", "a", "--model", FROZEN / "model.npz")
    assert statuses(study) == {"a/one.jpg": "forgotten", "a/same.jpg": "annotated"}
    study.do("check")


@pytest.fixture
def web_lake(tmp_path):
    """What the first release made of a crawl of the web."""
    return shutil.copytree(FROZEN / "lake", tmp_path / "lake")


def test_each_target_that_matches_nothing_is_named(study, web_lake, capsys):
    ((url, image),) = ask(web_lake, "SELECT url, image_id FROM expressions WHERE url LIKE '%hopper%'")
    typo = f"{image[:-1]}0"
    wrong = [("--image", typo), ("--url", "hopper.jpg"), ("--url", url.removeprefix("http://")), ("--domain", "a.test")]
    for _ in range(2):  # the tombstone that a wrong target leaves is no match for it
        assert "4 targets matched nothing" in study.error("forget", *itertools.chain(*wrong))
        said = capsys.readouterr().err
        assert all(f"nothing for {option} {value}," in said for option, value in wrong)
        assert f"Did you mean {url}?" in said
    assert "1 target matched nothing" in study.error("forget", "--image", typo, "--url", url)
    assert ask(web_lake, f"FROM images WHERE image_id = '{image}'") == []
    study.do("forget", "--url", url, "--image", image)  # as after a crash
    study.do("forget", "--url", "http://a.test/later.jpg", "--in-advance")
    assert "later.jpg, which is now barred from later crawls" in capsys.readouterr().err


def test_a_face_takes_its_photos_other_faces_along_and_they_are_counted(study, capsys):
    pair = Image.new("RGB", (1024, 600))
    for left, name in ((0, "collins"), (512, "hopper")):
        pair.paste(photo(name), (left, 0))
    pair.save("pair.jpg")
    study.do("run", "pair.jpg")
    study.do("forget", "--image", ask(study.lake, "SELECT max(face_id) FROM expressions")[0][0])
    assert "Forgot 1 photo with 2 faces, from 1 file" in capsys.readouterr().err


def test_a_domain_covers_its_subdomains_only(study, web_lake):
    barred = ["http://example.org/a", "HTTPS://me@Img.Example.ORG.:8443/b"]
    allowed = ["http://notexample.org/a", "http://example.org.uk/", "http://other.test/?from=example.org"]
    study.do("forget", "--domain", "https://Example.org/page", "--in-advance")
    parts = appends.unforgotten(Lake.open(web_lake), pa.table({"url": barred + allowed}))
    assert [part["url"].to_pylist() for part in parts] == [allowed, barred]


@pytest.mark.parametrize(("domains", "images"), [([], []), (["a b"], []), ([""], []), ([], ["1234"])])
def test_a_request_that_names_nothing_is_refused(domains, images):
    with pytest.raises(UserError):
        tombstones.targets([], domains, images)


def test_a_live_crawl_loses_the_key_of_a_forgotten_url_and_keeps_the_others(study):
    with runs.writing(Lake.open(study.lake, create=True)) as crawl:
        found = Sightings(crawl, "list", "signed")
        for name in ("gone", "kept"):
            found.add(Hit(f"http://a.test/{name}.jpg?token={name}-key"), 0, [(None, None)])
        appends.commit_sightings(crawl, found.take())
        study.do("forget", "--url", "http://a.test/gone.jpg?token=gone-key")
        addresses = [address for name in secret_files(crawl) for address in crawl.read(name)["address"].to_pylist()]
    assert addresses == ["http://a.test/kept.jpg?token=kept-key"]

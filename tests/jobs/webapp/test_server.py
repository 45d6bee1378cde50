import re
import shutil
import socket
import subprocess

import pytest
import requests

from emotionet_jobs.lake.commits import Lake
from support.answers import ask
from support.coded_lake import SMILE, STERN, faces
from support.launch import EMOTIONET, FROZEN
from support.served import served
from support.traces import IDS


def listed(site, **filters):
    return sorted(re.findall(r'data-face="([^"]+)"', requests.get(site, filters).text))


def seen(site, face_id):
    return re.search(r'name="seen" value="([^"]+)"', requests.get(f"{site}/faces/{face_id}").text)[1]


def post(site, path, **fields):
    return requests.post(f"{site}/faces/{path}", fields, headers={"Origin": site})


def test_filters_choose_what_query_would(site):
    assert listed(site) == listed(site, yaw=90, size=20, au="") == sorted([SMILE, STERN])
    assert listed(site, au="12:B+, 25") == listed(site, emotion="happiness") == listed(site, concept="joy") == [SMILE]
    assert listed(site, au="12:0") == [STERN] and listed(site, size=9999) == listed(site, pitch=0) == []


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("?au=999", "not an AU"),
        ("?yaw=x", "whole number"),
        ("?state=x", "kind of face"),
        ("audit?question=1%2B2", "one AU"),
    ],
)
def test_a_wrong_filter_is_explained(site, path, cause):
    reply = requests.get(f"{site}/{path}")
    assert reply.status_code == 400 and cause in reply.text


def test_it_refuses_another_name_another_origin_and_a_giant_request(site, coded):
    fields, save = {"coder": "x", "verdict": "reject"}, f"{site}/faces/{SMILE}/reviews"
    assert requests.get(site, headers={"Host": "rebound.invalid"}).status_code == 400
    assert requests.get(site, headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
    for headers in ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        assert requests.post(save, fields, headers=headers).status_code == 403
    assert post(site, f"{SMILE}/reviews", **fields, facs="1" * 20_000).status_code == 413
    assert not coded.files("reviews")


def test_a_port_that_is_taken_is_named(study, coded):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another with --port" in study.error("serve", "--port", taken.getsockname()[1])


def test_a_coder_accepts_only_what_they_saw_and_undoes_only_their_own(site, coded):
    stale = seen(site, SMILE)
    post(site, f"{SMILE}/reviews", coder="ann", verdict="accept", seen=stale, recoded=1, facs="1")
    theirs = post(site, f"{SMILE}/reviews", coder="bo", verdict="accept", seen=seen(site, SMILE), recoded=1, facs="2")
    fresh = seen(site, SMILE)
    assert post(site, f"{SMILE}/reviews", coder="ann", verdict="accept", seen=stale).status_code == 409
    own = post(site, f"{SMILE}/reviews", coder="ann", verdict="accept", seen=fresh, recoded=1, facs="4")
    for reply in (own, theirs):
        post(site, f"{SMILE}/undo", coder="ann", sequence=reply.json()["sequence"])
    assert faces(coded)[SMILE]["aus"] == [2]


def test_it_follows_a_forget_a_spreadsheet_and_no_emotions(study, site, coded):
    assert requests.get(f"{site}/faces/{SMILE}/photo.jpg").ok
    study.do("forget", "--image", SMILE)
    assert not any(requests.get(f"{site}/faces/{SMILE}/{name}.jpg").ok for name in ("crop", "photo"))
    assert "forgotten" in post(site, f"{SMILE}/reviews", coder="ann", verdict="reject").text
    assert listed(site) == [STERN] and IDS["c"] not in requests.get(f"{site}/images/duplicate").text
    (study.root / "codes.csv").write_text(f"face_id,coder,verdict,emotion\n{STERN},ann,accept,awed")
    study.do("review", "codes.csv")
    assert listed(site, state="reviewed") == [STERN] and "awed" in requests.get(f"{site}/faces/{STERN}").text
    study.do("annotate", "--no-emotions")
    assert all("awed" not in requests.get(f"{site}/{path}").text for path in ("", f"faces/{STERN}"))
    assert ask(coded, "SELECT count(*) FROM reviews") == [(1,)]


def test_the_command_saves_beside_a_job_and_a_kill_loses_nothing(study, coded):
    study.put(more_one="h")
    job = study.begin("run", study.root / "more", pause_at="create images")
    with subprocess.Popen(
        [EMOTIONET, *study.words("serve", "--port", "0")], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            (site,) = re.findall(r"http://127.0.0.1:\d+", server.stderr.readline())
            assert post(site, f"{SMILE}/reviews", coder="ann", verdict="reject").ok and job.is_alive()
        finally:
            server.kill()
    assert job.finish().error is None and [*faces(coded)] == [STERN]
    study.do("check")


def test_an_empty_lake_and_one_of_the_first_release_are_served_unchanged(tmp_path):
    old = Lake.open(shutil.copytree(FROZEN / "lake", tmp_path / "old"))
    pages = ["", "?order=doubt&state=rejected", "images/no_face", "images/duplicate", "videos", "audit"]
    for lake in (Lake.open(tmp_path / "empty", create=True), old):
        parts = [
            f"faces/{face_id}{part}" for face_id in faces(lake) for part in ("", "/crop.jpg?landmarks=1", "/origin")
        ]
        with served(lake) as site:
            assert listed(site) == sorted(faces(lake))
            assert [page for page in pages + parts if not requests.get(f"{site}/{page}").ok] == []
    assert not old.is_migrated()

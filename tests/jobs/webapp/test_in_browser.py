"""A real browser drives the real app, on real lakes."""

import functools
import http.server
import threading

import pyarrow as pa
import pytest

from emotionet_jobs.lake import duckdb_views, runs
from support.answers import ask
from support.browser import chromium
from support.coded_lake import SMILE, STERN, faces
from support.made_up_lake import make_lake
from support.served import served
from support.videos import swaying, write_video

HOSTILE = '<img src=x onerror="window.pwned=1">\'{{7*7}}</script>'
IDLE = "document.querySelector('#viewer').open && document.querySelector('#viewer').ariaBusy == 'false'"
LOADED = "[...document.images].every(image => image.complete && image.naturalWidth)"


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


def sign_in(tab, address, name="ann", width=1366):
    tab.open(address, width)
    tab.value("document.querySelector('#coder').select()")
    tab.press(*name)
    tab.value("document.activeElement.blur()")


def keys(tab, *keys):
    for key in keys:
        tab.press(key)
        tab.until(IDLE)


def text(tab, selector):
    return " ".join(" ".join(tab.each(selector, "textContent")).split())


def test_faces_are_accepted_recoded_rejected_and_restored_by_keyboard(tab, site, coded):
    before = faces(coded)
    sign_in(tab, site)
    first, second = tab.each("a[data-face]", "dataset.face")
    keys(tab, "Enter", "a", "e", *"4c+15", "Enter")
    after = faces(coded)
    assert after[first]["reviewed"] and after[first]["aus"] == before[first]["aus"]
    assert (after[second]["aus"], after[second]["au04"], after[second]["prototype"]) == ([4, 15], 3, "sad")
    assert text(tab, ".review").startswith("ann: 4C+15") and "last face" in text(tab, "#said")
    keys(tab, "r")
    assert [*faces(coded)] == [first] and text(tab, ".cards .posterior") == "checked rejected"
    keys(tab, "u")
    assert faces(coded) == after
    keys(tab, "u", "u")
    assert faces(coded) == before and text(tab, ".viewer h2") == "Not checked yet"


def test_a_wrong_code_is_named_and_not_saved(tab, site, coded):
    sign_in(tab, site)
    keys(tab, "Enter", "e", *"12z", "Enter")
    assert "'12z' is not a FACS code" in text(tab, "#said.error") and not coded.files("reviews")


def test_a_blind_coder_is_sent_nothing_of_the_models_answer(tab, site, coded):
    sign_in(tab, site)  # a face that opens meanwhile would take the keys
    tab.open(f"{site}/?blind=1&face={SMILE}", 1366)
    tab.until(IDLE)
    assert "lip corner puller" not in tab.value("document.body.innerHTML") and tab.each("[name=facs]", "value") == [""]
    keys(tab, "Escape", "a")
    assert "type the face's code" in text(tab, "#said.error")
    keys(tab, "e", *"1+2", "Enter")
    assert faces(coded)[SMILE]["aus"] == [1, 2] and ask(coded, "SELECT blind FROM reviews") == [(True,)]


def test_a_drawing_is_overruled(tab, coded):
    (name,) = coded.files("annotations")
    with runs.present(coded) as lake:
        rows = [row | {"drawing": row["face_id"] == STERN} for row in lake.read(name).to_pylist()]
        lake.rewrite(name, pa.Table.from_pylist(rows))
    assert [*faces(coded)] == [SMILE]
    with served(coded) as site:
        sign_in(tab, f"{site}/?state=drawing")
        keys(tab, "Enter", "a")
    assert faces(coded)[STERN]["reviewed"]
    assert ask(coded, f"SELECT status FROM outcomes WHERE image_id = '{STERN[:-2]}'") == [("annotated",)]


def test_hostile_captions_and_names_stay_text(tab, coded):
    words = dict.fromkeys(("keyword", "caption", "author", "licence"), HOSTILE) | {"concept": None, "source": "list"}
    links = dict.fromkeys(("page", "licence_url"), "javascript:window.pwned=1")
    with runs.present(coded) as lake:
        rows = [row | words | links for row in duckdb_views.select(lake, "FROM sightings").to_pylist()]
        lake.append("sightings", lambda: pa.Table.from_pylist(rows))
    with served(coded) as site:
        sign_in(tab, site, HOSTILE)
        keys(tab, "Enter", "a", "k")
        tab.until("document.querySelector('.caption')")
        assert text(tab, ".caption") == text(tab, ".review bdi") == HOSTILE
        assert HOSTILE in text(tab, "#said") and HOSTILE in tab.each("#words option", "value")
        assert tab.each("img[src=x], a[href^=javascript]", "outerHTML") == [] and not tab.value("window.pwned")
        tab.open(f"{site}/?emotion={HOSTILE}", 1366)
        assert "onerror" in text(tab, ".error") and tab.each("img[src=x]", "outerHTML") == []


def test_two_coders_audit_an_au(tab, site, coded):
    before = faces(coded)
    for name, answers in (("ann", {SMILE: "y", STERN: "n"}), (HOSTILE, {SMILE: "n", STERN: "n"})):
        sign_in(tab, f"{site}/audit?question=12", name)
        tab.value("document.querySelector('[name=question]').focus()")
        tab.press("Enter")
        tab.until("document.querySelector('#audit') && document.readyState == 'complete'")
        keys(tab, "Enter", *(answers[face_id] for face_id in tab.each("a[data-face]", "dataset.face")))
        assert "AU 12" in text(tab, ".viewer h2") and not tab.each("figcaption, .model", "outerHTML")
    tab.open(f"{site}/audit/results?question=12", 1366)
    assert text(tab, ".sum td") == "1 0 of 1 0% 0 to 98% 1 1 of 1 100% 2 to 100%"
    assert text(tab, ".agreement") == f"{HOSTILE} and ann agree on 50% of 2 faces. Cohen's kappa is 0.00."
    assert tab.each("a[data-face]", "dataset.face") == [SMILE] and faces(coded) == before


def test_every_screen_loads_only_from_the_app_and_fits_a_phone(tab, study, coded):
    study.do("run", write_video(study.root / "talk.mp4", swaying(6, height=180), 2))
    ((video,),) = ask(coded, "SELECT image_id FROM videos")
    screens = {
        "/": 2,
        f"/?face={SMILE}": 3,
        "/images/no_face": 1,
        "/images/duplicate": 2,
        "/audit?question=12&coder=a": 2,
    }
    with served(coded) as site:
        for path, pictures in (screens | {"/videos": 0, f"/videos/{video}": 0}).items():
            asked = tab.open(site + path, 390)
            tab.until(f"document.images.length == {pictures} && {LOADED}")
            assert all(address.startswith((site, "data:")) for address in asked)
            assert tab.value("Math.max(document.documentElement.scrollWidth, viewer.scrollWidth)") <= 390, path
    # The smile is drawn well above the axis.
    heights = dict(zip(tab.each("tbody th b", "textContent"), tab.each("path", "getBBox().height"), strict=True))
    assert heights["12"] > 2


def test_scrolling_shows_each_face_once_while_they_are_reviewed(tab, tmp_path):
    lake = make_lake(tmp_path / "lake", 130, batch=80)
    with served(lake) as site:
        sign_in(tab, f"{site}/?state=unreviewed&order=doubt")
        keys(tab, "Enter", "a", "r")
        tab.press("q")
        tab.until("(scrollTo(0, 1e6), !document.querySelector('#more'))")
        shown = tab.each("a[data-face]", "dataset.face")
    doubt = " + ".join(f"coalesce(least(au{au:02}_prob, 1 - au{au:02}_prob), 0)" for au in lake.aus())
    wanted = ask(lake, f"SELECT face_id FROM model_annotations WHERE NOT drawing ORDER BY {doubt} DESC")
    assert shown == [face_id for (face_id,) in wanted] and text(tab, "#count") == str(len(shown))


def test_another_site_can_neither_read_nor_change_anything(tab, site, coded, tmp_path):
    save, crop = f"{site}/faces/{SMILE}/reviews", f"{site}/faces/{SMILE}/crop.jpg"
    fields = "new URLSearchParams('coder=x&verdict=reject')"
    (tmp_path / "index.html").write_text(f'<img src="{crop}"><iframe src="{site}"></iframe>')
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, args=[0.02]).start()
        try:
            tab.open(f"http://127.0.0.1:{other.server_port}/", 1366)
            post = f"fetch('{save}', {{method: 'POST', mode: 'no-cors', body: {fields}}})"
            assert tab.each("img", "naturalWidth") == [0]
            assert tab.value(f"fetch('{site}').then(reply => reply.text(), () => 'refused')") == "refused"
            tab.value(f"{post}.then(() => 0, () => 0)")
        finally:
            other.shutdown()
    assert not coded.files("reviews")
    tab.open(site, 1366)  # the same request from the app's own page is taken
    assert tab.value(f"{post}.then(reply => reply.status)") == 200 and coded.files("reviews")

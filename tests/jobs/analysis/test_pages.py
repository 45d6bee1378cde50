import base64
import io
import re
import zlib

import numpy as np
import pytest
from PIL import Image

from emotionet_jobs.analysis.html.pages import percent
from support.browser import chromium
from support.covered_lake import covered_lake
from support.made_up_lake import make_lake
from support.odd_lake import AUTHOR, CAPTION, CC_BY, KEYWORD, odd_lake, url

LAPTOP, PHONE = 1366, 360


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture(scope="module")
def pages(emotionet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    lake = odd_lake(folder / "lake").location
    emotionet("query", "--lake", lake, "--gallery", folder / "all.html")
    emotionet("query", "--lake", lake, "--gallery", folder / "happy.html", "--emotion", "happy")
    emotionet("query", "--lake", lake, "--gallery", folder / "hostile.html", "--concept", KEYWORD)
    emotionet("report", "--lake", lake, "--out", folder / "report.html")
    covered = covered_lake(folder / "covered").location
    emotionet("query", "--lake", covered, "--gallery", folder / "covered.html")
    emotionet("query", "--lake", covered, "--gallery", folder / "sure.html", "--emotion", "happy")
    emotionet("report", "--lake", covered, "--out", folder / "covered-report.html")
    emotionet("report", "--lake", make_lake(folder / "full", 1500, 2000).location, "--out", folder / "full.html")
    return folder


def table(tab, selector):
    return [" ".join(text.split()) for text in tab.each(f"{selector} tr", "innerText")]


@pytest.mark.parametrize("width", [LAPTOP, 1060, 800, PHONE])
@pytest.mark.parametrize("name", ["all.html", "report.html", "full.html"])
def test_a_page_fits_the_screen_and_loads_nothing_else(tab, pages, name, width):
    requests = tab.open(pages / name, width)
    assert [address for address in requests if not address.startswith("data:")] == [(pages / name).as_uri()]
    assert tab.value("innerWidth") == width >= tab.value("document.documentElement.scrollWidth")
    cut = "[...document.querySelectorAll('section, figure, th, td')].filter(n => n.scrollWidth > n.clientWidth + 1)"
    assert tab.value(f"{cut}.map(node => node.innerText)") == []


def test_on_a_phone_each_cell_names_its_column(tab, pages):
    tab.open(pages / "report.html", PHONE)
    cell = "document.querySelector('#concepts .part')"
    assert tab.value(f"getComputedStyle({cell}, '::before').content + {cell}.innerText") == '"happy: "100'


def test_a_printed_report_keeps_its_bars(tab, pages):
    tab.open(pages / "report.html", LAPTOP)
    streams = re.findall(rb"stream\n(x.*?)\nendstream", tab.printed(), re.S)
    accent = rb"\.1098 \.3843 \.7255 rg"
    assert any(re.search(accent, zlib.decompress(stream)) for stream in streams)


def test_a_card_has_its_id_its_photo_and_what_is_hidden(tab, pages):
    tab.open(pages / "covered.html", LAPTOP)
    assert tab.each("code", "innerText") == tab.each("figure", "id")
    assert tab.each("#grin a", "href") == [(pages / "my photos/grin.jpg").as_uri()]
    assert pages.name not in (pages / "covered.html").read_text(encoding="utf-8")
    assert tab.each("#grin li", "innerText")[-1] == "27 mouth stretch"
    assert tab.each("#masked h2, #masked .hidden", "innerText") == ["partly hidden", "Hidden: nose, mouth, chin"]
    tab.open(pages / "sure.html", LAPTOP)
    assert tab.each(".rank, .posterior", "innerText") == ["1", "2", "80%", "3", "70%", "4", "60%"]


def test_what_lies_beyond_the_pictures_edge_is_blank(tab, pages):
    tab.open(pages / "covered.html", LAPTOP)
    cut, whole = (
        np.asarray(Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))), int)
        for source in tab.each("#fringe img, #grin img", "src")
    )
    assert abs(cut[:, :44] - 128).max() < 4 < abs(whole[:, :44] - 128).mean()
    assert abs(cut[:, 52:] - whole[:, 52:]).mean() < 2


def test_the_report_counts_no_hidden_au_as_absent(tab, pages):
    tab.open(pages / "covered-report.html", LAPTOP)
    assert table(tab, "#aus")[1:3] == [
        "4 brow lowerer seen in 4 C 1 1 25.0%",
        "12 lip corner puller seen in 4 A 1 B 1 C 1 D 1 4 100.0%",
    ]
    assert table(tab, "#together")[2:4] == ["4 brow lowerer · – – –", "12 lip corner puller 33 · 50 25"]  # noqa: RUF001
    assert table(tab, "#emotions") == ["happy 4 80.0%", "partly hidden 1 20.0%"]
    assert table(tab, "#hidden")[:2] == ["nothing 3 60.0%", "brows 1 20.0%"]


def test_the_report_counts_a_concept_as_query_does(tab, emotionet, pages):
    tab.open(pages / "covered-report.html", LAPTOP)
    assert table(tab, "#concepts")[1:] == ["happiness 2 100", "gladness 1 100"]
    tab.open(pages / "full.html", LAPTOP)
    for word, faces in list(
        zip(tab.each("#concepts tbody th", "innerText"), tab.each("#concepts th + td", "innerText"), strict=True)
    )[::6]:
        assert f"\n{faces} faces match" in emotionet("query", "--lake", pages / "full", "--concept", word).stdout


def test_only_none_is_0_and_only_all_is_100():
    assert [percent(share) for share in (0, 0.004, 0.006, 0.996, 1)] == ["0", "<1", "1", ">99", "100"]
    assert [percent(share, 1) for share in (0.0004, 0.004, 0.9999)] == ["<0.1", "0.4", ">99.9"]


def test_the_gallery_shows_ranked_faces_with_their_aus_in_words_and_their_credit(tab, pages):
    tab.open(pages / "happy.html", LAPTOP)
    assert tab.each("#count", "innerText") == ["2"]
    assert tab.each("figure", "id") == ["smile-1", "smile-0"]
    assert tab.each("figure img", "naturalWidth") == [192, 192]
    assert tab.each(".posterior", "innerText") == ["95%", "80%"]
    assert tab.each("#smile-0 li", "innerText") == ["6B cheek raiser", "12C lip corner puller", "25C lips part"]
    assert tab.each("#smile-0 a", "href") == [url("smile"), CC_BY]


def test_the_webs_text_stays_text_in_the_gallery(tab, pages):
    tab.open(pages / "hostile.html", PHONE)
    assert tab.value("document.title") == f"keyword {KEYWORD} · emotionet"
    assert tab.each(".caption", "textContent") == [CAPTION]
    assert AUTHOR in tab.value("document.body.innerText")
    assert tab.each("a", "href") == [url("hostile")]
    assert tab.each("script, img", "tagName") == ["IMG"]


def test_a_keyword_stays_text_in_the_report(tab, pages):
    tab.open(pages / "report.html", LAPTOP)
    assert KEYWORD in tab.each("#concepts tbody th", "textContent")
    assert tab.each("#concepts b", "tagName") == []


def test_the_reports_figures_are_the_lakes(tab, pages):
    tab.open(pages / "report.html", LAPTOP)
    assert table(tab, "#funnel") == [
        "URLs and files 16 100.0%",
        "fetched less 1 barred by a rule; 1 forgotten on request; 1 still waiting 13 81.2%",
        "decoded less 1 still waiting 12 75.0%",
        "with a face less 1 with no face found 11 68.8%",
        "distinct less 6 copied from another 5 31.2%",
        "annotated photos less 1 drawn, not photographed; 1 still waiting 3 18.8%",
        "faces in them 4",
    ]
    assert "12 lip corner puller C 1 E 1 2 50.0%" in table(tab, "#aus")
    assert table(tab, "#emotions") == ["happy 2 50.0%", "neutral 1 25.0%", "no category 1 25.0%"]
    assert "12 lip corner puller 50 · 100" in table(tab, "#together")
    assert "joy 2 100" in table(tab, "#concepts")


def test_pages_of_a_lake_without_emotions_show_aus_only(tab, emotionet, tmp_path):
    lake = odd_lake(tmp_path / "lake", "new_aus").location
    emotionet("report", "--lake", lake, "--out", tmp_path / "report.html")
    emotionet("query", "--lake", lake, "--gallery", tmp_path / "gallery.html")
    tab.open(tmp_path / "report.html", LAPTOP)
    assert tab.each("section", "id") == ["funnel", "aus", "together"]
    tab.open(tmp_path / "gallery.html", LAPTOP)
    assert (len(tab.each("figure", "id")), tab.each("h2", "innerText")) == (4, [])


def test_a_gallery_of_local_files_does_not_show_their_folders(emotionet, lake, photos, tmp_path):
    emotionet("query", "--lake", lake.location, "--gallery", tmp_path / "gallery.html")
    page = (tmp_path / "gallery.html").read_text(encoding="utf-8")
    assert "hopper.jpg" in page
    assert photos.name not in page

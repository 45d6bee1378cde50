import pytest

from support.browser import chromium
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
    return folder


def table(tab, selector):
    return [" ".join(text.split()) for text in tab.each(f"{selector} tr", "innerText")]


@pytest.mark.parametrize("width", [LAPTOP, PHONE])
@pytest.mark.parametrize("name", ["all.html", "report.html"])
def test_a_page_fits_the_screen_and_loads_nothing_else(tab, pages, name, width):
    requests = tab.open(pages / name, width)
    assert [address for address in requests if not address.startswith("data:")] == [(pages / name).as_uri()]
    assert tab.value("innerWidth") == width >= tab.value("document.documentElement.scrollWidth")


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
    assert KEYWORD in tab.each("#concepts tbody th", "title")
    assert tab.each("#concepts b", "tagName") == []


def test_the_reports_figures_are_the_lakes(tab, pages):
    tab.open(pages / "report.html", LAPTOP)
    assert table(tab, "#funnel") == [
        "URLs and files 16 100.0%",
        "fetched less 1 blocked, 1 forgotten, 1 pending 13 81.2%",
        "decoded less 1 pending 12 75.0%",
        "with a face less 1 no_face 11 68.8%",
        "distinct less 6 duplicate 5 31.2%",
        "annotated photos less 1 drawing, 1 pending 3 18.8%",
        "faces in them 4",
    ]
    assert "12 lip corner puller 2 50.0%" in table(tab, "#aus")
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

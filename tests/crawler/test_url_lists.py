"""URL lists as data sets ship them and as people save them. No JVM, and no request."""

import gzip
import json
import random

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emotionet_crawler.sources import tabular
from emotionet_crawler.sources.url_lists import hit_in
from emotionet_crawler.vocabulary import concepts
from emotionet_crawler.vocabulary.captions import Matcher
from emotionet_jobs.stages.crawl import list_files
from emotionet_schemas.errors import UserError
from emotionet_schemas.statuses import EXPLICIT, NO_FACES
from support.list_samples import shard, wat

A, B = "http://a.test/1.jpg", "https://b.test/w_3,h_2/2.jpg?x=1;y=2"
CAPTIONED = [(A, "a sad, tired man"), (B, "café joy")]
ROUNDS = 150
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def hits_of(path, content=None):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    batches = (batch for part in list_files.parts_of(path) for batch in part.batches())
    return [hit for batch in batches for row in batch.to_pylist() if (hit := hit_in(row))]


@pytest.mark.parametrize(
    "text",
    [
        f'url,caption\n{A},"a sad, tired man"\n"{B}",café joy\n',
        f'url,caption\n{A},a sad, tired man\n"{B}",café joy',
        "\ufeffMy list\r\nSource;http://c.test\r\n\r\n"
        f' TEXT ;Image URL;\r\na sad, tired man;{A};\r\n;;\r\ncafé joy;"{B}";',
        f'sep=|\rURL|Alt text\r{A}|a sad, tired man\r{B}|"café joy"\r',
        f"{A}\ta sad, tired man\n{B}\tcafé joy\n",
        f"a sad, tired man\t{A}\ncafé joy\t{B}\n",
        f'{A};a sad, tired man\n"{B}";café joy\n',
        f'1,"a sad, tired man",{A}\n2,café joy,"{B}"\n',
    ],
)
def test_the_same_list_however_it_is_saved(tmp_path, text):
    assert [(hit.url, hit.caption) for hit in hits_of(tmp_path / "list.CSV", text)] == CAPTIONED


@pytest.mark.parametrize("text", [f"{B}\n\n# note\n {A} \n", f"url\n{B}\n{A}", f"{B}\n{B[:-8]}\n{A}"])
def test_commas_in_a_bare_url_do_not_split_it(tmp_path, text):
    hits = hits_of(tmp_path / "urls.txt.gz", gzip.compress(text.encode()))
    assert (hits[0].url, hits[-1].url) == (B, A)


def test_a_caption_or_a_stray_line_is_not_taken_for_the_header(tmp_path):
    assert [hit.url for hit in hits_of(tmp_path / "cc3m.tsv", f"a man, image, sad\t{A}\njoy\t{B}")] == [A, B]
    assert [hit.url for hit in hits_of(tmp_path / "joined.txt", f"{A}\nurl\n{B}")] == [A, "url", B]


def test_a_stray_quote_in_raw_tsv_swallows_no_row(tmp_path):
    text = f'url\tcaption\n{A}\t"so sad\n{B}\t5 feet 3"\n{A}\t"two\nlines"\n'
    assert [hit.caption for hit in hits_of(tmp_path / "cc12m.tsv", text)] == ['"so sad', '5 feet 3"', "two\nlines"]


def test_emotionets_lists_give_the_original_as_a_mirror(tmp_path):
    book = openpyxl.Workbook()
    book.create_sheet().append(["URL", "URL orig", "'AU 1'"])
    book.worksheets[1].append([f"'{A}'", f"'{B}' ", 999])
    book.save(tmp_path / "coded.xlsx")
    for hits in (
        hits_of(tmp_path / "dataFile_1001.txt", "\t".join([A, B, *["999"] * 60])),
        hits_of(tmp_path / "coded.csv", f"URL,URL orig,'AU 1'\n'{A}',\"'{B}'\",0"),
        hits_of(tmp_path / "coded.xlsx"),
    ):
        assert [(hit.url, hit.mirror, hit.caption) for hit in hits] == [(A, B, None)]


@pytest.mark.parametrize(
    ("columns", "screened"),
    [
        ({"NSFW": ["UNLIKELY", "NSFW", "UNSURE"], "LICENSE": ["?"] * 3}, [None, EXPLICIT, EXPLICIT]),
        ({"punsafe": [1e-5, 0.9, None]}, [None, EXPLICIT, None]),
        ({"num_faces": [2, 0, 1], "nsfw_score_gantman": [0.1, 0.1, 0.7]}, [None, NO_FACES, EXPLICIT]),
        ({"face_bboxes": [[[0.1, 0.2, 0.3, 0.4]], [], None]}, [None, NO_FACES, None]),
    ],
)
def test_the_columns_of_laion_coyo_and_datacomp_screen_rows(tmp_path, columns, screened):
    pq.write_table(pa.table({"URL": [A] * 3, "TEXT": ["joy"] * 3} | columns), tmp_path / "p.parquet", row_group_size=2)
    hits = hits_of(tmp_path / "p.parquet")
    assert [(hit.caption, hit.licence, hit.screened) for hit in hits] == [("joy", None, why) for why in screened]


def test_a_wat_file_gives_its_images_with_their_alt_text(tmp_path):
    links = [
        {"path": "IMG@/src", "url": "a.jpg?w=1&amp;copy=2&reg=3", "alt": "Tom &amp; joy"},
        {"path": "IMG@/src", "url": "data:image/gif;base64,AAAA", "alt": "joy"},
        {"path": "A@/href", "url": "b.jpg"},
        {"path": "IMG@/src"},
    ]
    [hit] = hits_of(tmp_path / "x.warc.wat.gz", wat("http://a.test/p/page", links, base="/images/"))
    assert (hit.url, hit.caption) == ("http://a.test/images/a.jpg?w=1&copy=2&reg=3", "Tom & joy")
    assert hit.page == "http://a.test/p/page"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", f"url,caption\n{A},café".encode("cp1252"), "not UTF-8"),
        ("a.csv", f"url\n{A}".encode("utf-16"), "not UTF-8"),
        ("a.csv", f"url\n{A}".encode("utf-16-le"), "not UTF-8"),
        ("a.csv", "", "does not start with a URL"),
        ("a.csv", f'url,caption\n{A},"open\n{A},next\n', "line 2: a quotation mark"),
        ("a.csv", f"caption,url\nsad, tired,{A}\n", "line 2: more cells"),
        ("a.txt.gz", gzip.compress(b"x" * 50_000_000, 1), "over the limit of 4,000,000"),
        ("a.txt.gz", gzip.compress(f"{A}\n".encode() * 999)[:-20], "cannot read"),
        ("a.parquet", "url", "as Parquet"),
        ("a.xlsx", "url", "not an Excel workbook"),
        ("a.wat", "url\n", "not a WAT file"),
        ("a.tar", "url", "is damaged"),
        ("a.tar", shard([{"caption": "no url"}]), "not a shard of img2dataset"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, name, content, cause):
    with pytest.raises(UserError, match=cause):
        hits_of(tmp_path / name, content)


def test_a_folder_is_a_list_only_if_it_holds_nothing_else(tmp_path):
    for name in ("00000.tar", "00000.parquet", "00000_stats.json", "_SUCCESS"):
        (tmp_path / name).touch()
    assert list_files.files_of(tmp_path) == [tmp_path / "00000.tar"]
    (tmp_path / "_DSC1.png").write_bytes(b"\x89PNG")
    assert not list_files.is_list(tmp_path) and not list_files.is_list(tmp_path / "_DSC1.png")
    (tmp_path / "urls").write_text(A)
    assert list_files.is_list(tmp_path / "urls")


def test_captions_match_whole_words_that_usually_mean_a_feeling():
    matcher = Matcher(concepts.keywords(["feeling"], sexual=False, for_captions=True))
    assert matcher.matches("ANGRY_man with stage-fright") == [
        ("angry", "anger.n.01"),
        ("fright", "fear.n.01"),
        ("stage fright", "stage_fright.n.01"),
    ]
    assert matcher.matches("a thing in a dangerous state, enjoyed with lust on stage") == []


@seeded
@given(st.lists(st.sampled_from(["joy", "JOY", "stage", "fright", " ", "_", "é", "-", "1", "İ", "\n"])).map("".join))
def test_the_quick_filter_loses_no_match(caption):
    matcher = Matcher({"joy": ["joy.n.01"], "stage fright": ["stage_fright.n.01"]})
    assert matcher.candidates(pa.array([caption]))[0].as_py() or not matcher.matches(caption)


@seeded
@given(st.lists(st.lists(st.text('ab ,;\t"\né', max_size=6), min_size=2, max_size=2)), st.sampled_from(",;\t|"))
def test_quoted_cells_come_back_as_they_were(rows, separator):
    rows = [[cell.replace("\t", "") if separator == "\t" else cell for cell in row] for row in rows]
    quoted = (separator.join('"' + cell.replace('"', '""') + '"' for cell in row) for row in [["x", "y"], *rows])
    lines = enumerate("\n".join(quoted).splitlines(keepends=True), 1)
    read = [cells for _, cells in tabular.split_rows(lines, "t", lambda cells: cells[0] == "x", "x")]
    assert read[1:] == [cells for row in rows if any(cells := [cell.strip() for cell in row])]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.wat", "a.tar", "a.parquet", "a.xlsx"])
def test_a_mangled_file_is_read_or_refused_but_never_crashes(tmp_path, name):
    path, dice, outcomes = tmp_path / name, random.Random(1), set()
    if name == "a.parquet":
        pq.write_table(pa.table({"url": [A, B], "text": ["joy", "x"]}), path, compression="none")
    elif name == "a.xlsx":
        book = openpyxl.Workbook()
        book.active.append([A])
        book.save(path)
    whole = {
        "a.csv": f'url,caption,num_faces\n{A},"a, b",1\n"{B}",c,0\n'.encode(),
        "a.tsv": f'{A}\t"a\n{B}\tc\n'.encode(),
        "a.wat": gzip.decompress(wat(A, [{"path": "IMG@/src", "url": "a.jpg", "alt": "joy"}])),
        "a.tar": shard([{"url": A, "caption": "joy"}], image=b"x")[:5000],
    }.get(name) or path.read_bytes()
    for _ in range(ROUNDS):
        mangled = bytearray(whole)
        for _ in range(dice.randint(1, 3)):
            at = dice.randrange(len(mangled))
            mangled[at : at + dice.choice([0, 1, 1, 1, 9])] = [dice.choice(b'",\t\n\r\0\xff:{[9 ')]
        try:
            outcomes.add(bool(json.dumps([vars(hit) for hit in hits_of(path, bytes(mangled))])))
        except UserError:
            outcomes.add(False)
    assert outcomes == {True, False}

"""URL lists as data sets ship them and as people save them. No JVM, and no request."""

import gzip
import io
import random
import zipfile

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
from emotionet_schemas.statuses import EXPLICIT, NO_FACES, OPTED_OUT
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
    assert [hit.url for hit in hits_of(tmp_path / "joined.txt", f"{A}\nurl\n{B}")] == [A, B]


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
        ("a.csv", "url,caption\n1.jpg,joy\n", "has no URL in its first rows"),
        ("a.tsv", "http://a.test/page\thttp://b.test/other\n", "cannot tell which column"),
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
    clean = hits_of(path, whole)
    assert clean[0].url.startswith("http://a.test/")
    for _ in range(ROUNDS):
        mangled = bytearray(whole)
        for _ in range(dice.randint(1, 3)):
            at = dice.randrange(len(mangled))
            mangled[at : at + dice.choice([0, 1, 1, 1, 9])] = [dice.choice(b'",\t\n\r\0\xff:{[9 ')]
        try:
            hits = hits_of(path, bytes(mangled))
        except UserError as error:
            assert name in str(error)
            outcomes.add("refused")
        else:
            # Three changed bytes can add no more rows, and leave only text that the lake can store.
            assert len(hits) <= len(clean) + 3
            assert all(hit.url and "".join(filter(None, vars(hit).values())).encode() for hit in hits)
            assert hits == clean or name != "a.xlsx"  # a zip has checksums
            outcomes.add("whole" if hits == clean else "changed")
    assert "refused" in outcomes and outcomes & {"whole", "changed"}


def read(path, content=None, *fields):
    return [tuple(getattr(hit, field) for field in fields) for hit in hits_of(path, content)]


def chosen(path):
    return next(list_files.Part(path).batches()).schema.metadata[b"columns"].decode()


@pytest.mark.parametrize("name", ["is_nsfw", "nsfw_score", "NSFW flag", "isExplicit", "pUnsafe"])
def test_any_flag_column_marks_rows_as_explicit(tmp_path, name):
    values = {"True": EXPLICIT, "1": EXPLICIT, "0,93": EXPLICIT, "0.2": None, "1e-3": None, "False": None, "": None}
    text = f"url;not_nsfw;nsfw;{name}\n" + "".join(f"{A};1;UNLIKELY;{value}\n" for value in values)
    assert [hit.screened for hit in hits_of(tmp_path / "a.csv", text)] == list(values.values())


def test_a_flag_counts_under_any_name_for_the_urls_and_in_a_shard(tmp_path):
    assert read(tmp_path / "a.csv", f"Bild,nsfw\n{A},yes\n", "url", "screened") == [(A, EXPLICIT)]
    samples = [{"url": A, "NSFW": "NSFW"}, {"url": A, "NSFW": "UNLIKELY", "punsafe": None}, {"url": A, "punsafe": 0.9}]
    assert [hit.screened for hit in hits_of(tmp_path / "a.tar", shard(samples))] == [EXPLICIT, None, EXPLICIT]


@pytest.mark.parametrize(
    ("metas", "headers", "screened"),
    [
        ([{"name": "ROBOTS", "content": "index, NoImageAI"}], {}, OPTED_OUT),
        ([{"content": "1"}, {"name": "CCBot", "content": "noai"}], {}, OPTED_OUT),
        ([], {"x-robots-tag": "noai"}, OPTED_OUT),
        ([], {"X-Robots-Tag": ["noarchive", "max-snippet: 5, noimageai"]}, OPTED_OUT),
        ([{"name": "description", "content": "noai"}], {"X-Robots-Tag": "otherbot: noai"}, None),
    ],
)
def test_the_images_of_a_page_that_opts_out_are_flagged(tmp_path, metas, headers, screened):
    content = wat(A, [{"path": "IMG@/src", "url": B}], metas=metas, headers=headers)
    assert read(tmp_path / "a.wat.gz", content, "url", "screened") == [(B, screened)]


PAGE, CC_BY = "https://a.test/photos/ann/77", "https://creativecommons.org/licenses/by/2.0/"
CREDIT = ("url", "page", "caption", "licence", "licence_url", "author")


def test_open_images_is_read_by_its_header(tmp_path):
    text = (
        "ImageID,Subset,OriginalURL,OriginalLandingURL,License,AuthorProfileURL,Author,Title,OriginalSize,OriginalMD5,"
        f"Thumbnail300KURL,Rotation\n4fa8054781a4c382,train,{A},{PAGE},{CC_BY},https://a.test/people/ann/,Ann,Joy,"
        "4405052,KFukvivpCM5QXl5SqKe41g==,http://a.test/1_z.jpg,0.0\n"
    )
    assert read(tmp_path / "a.csv", text, *CREDIT) == [(A, PAGE, "Joy", "CC BY 2.0", CC_BY, "Ann")]
    assert chosen(tmp_path / "a.csv").startswith("URL from 'OriginalURL', caption from 'Title', page from 'OriginalL")


@pytest.mark.parametrize("front", [[], ["0", "abc123"]])
def test_yfcc100m_is_read_by_its_layout(tmp_path, front):
    row = ["77", "1@N00", "Ann+B", "2008-01-01 10:00:00.0", "1199", "Canon+EOS", "So+happy", "%3Cb%3Ecaf%C3%A9", "tag"]
    row = [*front[:1], *row[:1], *front[1:], *row[1:], "", "", "", "", PAGE, A, "Attribution License", CC_BY]
    text = "".join("\t".join([*row, "1", "2", "ab12", "cd34", "jpg", video]) + "\n" for video in "01")
    assert read(tmp_path / "a.tsv", text, *CREDIT) == [
        (A, PAGE, "So happy café", "Attribution License", CC_BY, "Ann B")
    ]


def test_unsplash_gives_the_image_and_not_its_page(tmp_path):
    columns = {"photo_url": PAGE, "photo_image_url": "https://i.test/photo-1", "photo_description": ""}
    columns |= {"photographer_username": "ann", "ai_description": "a sad man"}
    pq.write_table(pa.Table.from_pylist([columns]), tmp_path / "a.parquet")
    text = "\n".join(map("\t".join, (columns, columns.values())))
    expected = [("https://i.test/photo-1", PAGE, "a sad man", None, None, "ann")]
    assert read(tmp_path / "a.tsv", text, *CREDIT) == read(tmp_path / "a.parquet", None, *CREDIT) == expected


@pytest.mark.parametrize(
    "text",
    [
        f"url,src,title\n{PAGE},{A},joy",
        f"image,link,page,title\n1.jpg,{A},{PAGE},joy",
        f"d41d8cd98f00b204e9800998ecf8427e\t{PAGE}\t{A}\t2020-01-01 10:00\tCC BY 2.0\tjoy",
    ],
)
def test_the_cells_tell_the_image_from_the_page_and_the_caption_from_a_hash(tmp_path, text):
    assert read(tmp_path / "a.csv", text, "url", "page", "caption") == [(A, PAGE, "joy")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{A}\t2019\n{B}\tjoy", [(A, "2019"), (B, "joy")]),
        (f"{A}\n{B}\tjoy", [(A, None), (B, "joy")]),
        (f"{A},\n{A},joy", [(A, None), (A, "joy")]),
        (f"{A}\n{A},joy", [(A, None), (A, "joy")]),
        (f"{A}\t1\n{B}\t2", [(A, None), (B, None)]),
        ("http://a.test/1,joy", [("http://a.test/1", "joy")]),
        ("http://a.test/?id=1;joy\nhttp://a.test/2;7", [("http://a.test/?id=1", "joy"), ("http://a.test/2", "7")]),
        ("http://a.test/1?auto=compress,format", [("http://a.test/1?auto=compress,format", None)]),
        (f"url,caption\n{A},joy\n{B},fear", [(A, "joy"), (B, "fear")]),
        (f"{A}?w=1&amp;h=2&amp;amp;copy=3&#038;d", [(f"{A}?w=1&h=2&copy=3&d", None)]),
        (f"url,caption,n\n{A},joy,1\nTotal,,1\nTotal: 1 image,,,\nn/a,,\n,Sum,1,1", [(A, "joy")]),
        (f"url\n{A}\nwww.a.test/2", [(A, None), ("www.a.test/2", None)]),
    ],
)
def test_a_list_is_read_as_its_writer_meant(tmp_path, text, expected):
    assert read(tmp_path / "a.txt", text, "url", "caption") == expected


def test_a_list_beside_a_shard_is_read_too(tmp_path):
    for name in ("00000.tar", "00000.parquet", "more.csv", "more.parquet"):
        (tmp_path / name).touch()
    assert [file.name for file in list_files.files_of(tmp_path)] == ["00000.tar", "more.csv", "more.parquet"]


@pytest.mark.parametrize(
    ("megabytes", "cause"), [(40, "unpacks to 40 MB, over the limit"), (9, "a cell over the limit")]
)
def test_a_workbook_with_a_giant_cell_is_refused(tmp_path, megabytes, cause):
    book = openpyxl.Workbook()
    book.active.append([A, "giant"])
    book.save(small := io.BytesIO())
    with zipfile.ZipFile(small) as old, zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"giant", b"x" * (megabytes << 20)))
    with pytest.raises(UserError, match=cause):
        hits_of(tmp_path / "a.xlsx")


@pytest.mark.parametrize("name", ["a.tsv.gz", "a.parquet"])
def test_batches_of_long_captions_are_bounded_by_bytes(tmp_path, name):
    caption = "joy " * 2500
    pq.write_table(pa.table({"url": [A] * 3000, "text": [caption] * 3000}), tmp_path / "a.parquet")
    (tmp_path / "a.tsv.gz").write_bytes(gzip.compress(f"{A}\t{caption}\n".encode() * 3000, 1))
    batches = list(list_files.Part(tmp_path / name).batches())
    assert sum(map(len, batches)) == 3000 and max(batch.nbytes for batch in batches) < 12 << 20


@seeded
@given(st.lists(st.sampled_from([*'aa,,\t\t"" \né\ufeff', '","', "a,b\n", "a\tb\n"])).map("".join), st.integers(1, 30))
def test_arrow_reads_what_python_reads_wherever_a_block_ends(text, block):
    def by_arrow(separator):
        blocks = tabular.read_blocks(io.BytesIO(text.encode()), "t")
        batches = tabular.read_columns(blocks, 1, "t", separator, 2, [0, 1], lambda _, cells: [*cells, ""][:2])
        return [(row.pop("line"), list(row.values())) for batch in batches for row in batch.to_pylist()]

    def by_python(separator):
        rows = tabular.later_rows(tabular.read_lines(io.BytesIO(text.encode()), "t"), "t", separator, 2)
        return [(number, [*cells, ""][:2]) for number, cells in rows]

    def outcome(reader, separator):
        try:
            return [row for row in reader(separator) if any(row[1])]
        except UserError as error:
            return str(error)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tabular, "_BLOCK", block)
        for separator in ",\t":
            assert outcome(by_arrow, separator) == outcome(by_python, separator)

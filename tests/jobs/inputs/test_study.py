import openpyxl
import pytest

from emotionet_jobs.inputs.study import read_study
from emotionet_schemas.errors import UserError


@pytest.fixture
def read(tmp_path):
    for name in ("p1/talk.mp4", "p1/rest.jpg", "p2/talk.mp4", "Zoé 01.MOV"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def read(text, column="participant", inputs=(".",)):
        (tmp_path / "Study.csv").write_text(text, "utf-8")
        facts = read_study([tmp_path / name for name in inputs])
        return {str(path.relative_to(tmp_path)): row[column] for path, row in facts.items()}

    return read


def test_files_are_found_as_people_type_them(read):
    text = "Wave 2\n\nFile name;Subject ID;notes\n"
    text += "p1\\talk.mp4;007;x\n;;\n./P2/talk;8\nrest.jpg;007\nzoe\u0301\xa001.mov;=1+1\n"
    assert read(text) == {"p1/talk.mp4": "007", "p2/talk.mp4": "8", "p1/rest.jpg": "007", "Zoé 01.MOV": "=1+1"}


def test_a_row_whose_values_are_also_headings_is_no_header(read):
    text = "file,participant,kind,condition\np2/talk,2,video,joke\np1/talk,1,video,baseline\nrest,1,photo,baseline\n"
    assert read(text, "condition") == {"p2/talk.mp4": "joke", "p1/talk.mp4": "baseline", "p1/rest.jpg": "baseline"}


def test_tables_that_follow_each_other_have_their_own_headers(read, tmp_path):
    wanted = {"p1/talk.mp4": "1", "p2/talk.mp4": "2"}
    assert read("file,participant\np1/talk,1\nsubject,file\n2,p2/talk\n") == wanted
    book = openpyxl.Workbook()
    for rows in ([["file", "participant"], ["p1/talk", 1]], [["notes", "subject", "file"], ["x", 2, "p2/talk"]]):
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "waves.xlsx")
    facts = read_study([tmp_path], tmp_path / "waves.xlsx")
    assert {str(path.relative_to(tmp_path)): row["participant"] for path, row in facts.items()} == wanted


def test_a_file_by_itself_takes_its_row_from_the_study_beside_it(read):
    assert read("file,participant\np1/talk.mp4,1\nZoé 01.MOV,3\n", inputs=["Zoé 01.MOV"]) == {"Zoé 01.MOV": "3"}


def test_a_table_in_a_subfolder_overrules_the_one_above(read, tmp_path):
    (tmp_path / "p2/study.tsv").write_text("video\tparticipant\ntalk\tnear\n")
    assert read("file,participant\np1/talk,far\np2/talk,far\n") == {"p1/talk.mp4": "far", "p2/talk.mp4": "near"}


def test_a_baseline_photo_is_found_like_any_file(read, tmp_path):
    found = read("file,baseline\np1/talk.mp4,rest\np2/talk.mp4,0-2.5\n", "baseline")
    assert found == {"p1/talk.mp4": str(tmp_path / "p1/rest.jpg"), "p2/talk.mp4": "0-2.5"}


def test_rows_and_columns_that_go_unused_are_named(read, capsys):
    read("file,participant,age\np1/talk.mp4,1,30\np3/talk.mp4,3,31\n")
    said = capsys.readouterr().err
    assert "not kept: age" in said
    assert "line 3, 'p3/talk.mp4'" in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,participant\ntalk.mp4,1\n", "line 2: 'talk.mp4' could be .* give its folder"),
        ("file,participant\np1/talk.mp4,1\np1/talk,2\n", "line 3: .* says otherwise"),
        ("file,participant\nnone.mp4,1\n", "no row of .* names one of the files"),
        ("file,author\np1/talk.mp4,Doe, J.\n", "line 2: more cells than the header"),
        ("file,baseline\np1/talk.mp4,neutral.jpg\n", "line 2: the baseline 'neutral.jpg' is not one photo"),
        ("file,baseline\np1/talk.mp4,5-2\n", "line 2: .* no stretch of time"),
        ("file,author\np1/talk.mp4," + "a" * 1001, "line 2: a cell is over the limit"),
        ("name,participant\np1/talk.mp4,1\n", "a header with the column 'file'"),
    ],
)
def test_a_doubtful_study_is_refused_with_the_cause(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)

import contextlib
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emotionet_jobs.training.databases import read_labels
from emotionet_jobs.training.notation import facs_code
from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import AUS
from emotionet_udf.recognition.discriminant import UNGRADED

CLEAN = "image,subject,au04,au12\na.jpg,s1,0,3\nb.jpg,s2,2,\n"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def coded(sample):
    return dict(sample.levels)


def read(root, files, **options):
    return read_labels([write(root, files)], **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffMy study\r\n\r\nImage;Subject;AU 4;AU_12;Note\r\na.jpg;S1;0,0;3,0;1\r\n;;;;\r\nb.jpg;s2;2;NA;0\r\n",
        "au12\tAU4\timage\tsubject\nC\t0\ta.jpg\ts1\n9\tb\tb.jpg\ts2\n",
        "image,subject,au04,au12\na.jpg,s1,0,3\nb.jpg,s2,2\n",
    ],
)
def test_a_csv_reads_alike_however_it_was_saved(tmp_path, text):
    assert [(s.path, s.subject, coded(s)) for s in read(tmp_path, {"labels.csv": text})] == [
        (str(tmp_path / "a.jpg"), "s1", {4: 0, 12: 3}),
        (str(tmp_path / "b.jpg"), "s2", {4: 2}),
    ]


def test_zeros_and_ones_are_presence_and_not_intensity_a(tmp_path):
    text = "image,database,au04,au12\na,x,1,1\nb,x,0,3\nc,few,0,1\n" + "d,many,0,1\n" * 20
    assert list(map(coded, read(tmp_path, {"labels.csv": text}))) == [
        {4: UNGRADED, 12: 1},
        {4: 0, 12: 3},
        {4: 0, 12: 1},
        *[{4: 0, 12: UNGRADED}] * 20,
    ]


def test_low_intensities_can_be_read_as_absent(tmp_path):
    assert list(map(coded, read(tmp_path, {"labels.csv": CLEAN}, least_intensity=3))) == [{4: 0, 12: 3}, {4: 0}]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,au12\na,1\n", "column named image"),
        ("image,smile\na,1\n", "no column of AUs"),
        ("image,au12,AU12\na,1,1\n", "two columns for AU 12"),
        ("image,au12\na,1\nb,2.5\n", "line 3: '2.5' is not an intensity"),
        ("image,au12\na,1,2\n", "more cells than the header"),
        ("image,au12\n,1\n", "no file name"),
        ("image,photo,au12\na,maybe,1\n", "photo must be"),
        ("image,facs\na,12+smile\n", "line 2: 'smile' is not a FACS code"),
        ("image,facs\na,12F\n", "'12f' is not a FACS code"),
        ("image,facs\na,100\n", "'100' is not a FACS code"),
        ("image,facs,hidden\na,12,ears\n", "not 'ears'"),
        ("image,facs,looks\na,12,smug\n", "not 'smug'"),
        ("image,au12\n", "no labelled image"),
        ("image,au12\né,1\n".encode("latin-1"), "UTF-8"),
    ],
)
def test_a_bad_csv_names_its_fault(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, {"labels.csv": text})


def test_disfa_joins_its_au_files_by_frame_and_prefers_the_left_camera(tmp_path):
    files = {
        "ActionUnit_Labels/SN001/SN001_au4.txt": "1,0\n2,1\n",
        "ActionUnit_Labels/SN001/SN001_au12.txt": "1,5\n2,0\n",
        "Video_RightCamera/RightVideoSN001_comp.avi": "",
        "Videos_LeftCamera/LeftVideoSN001_comp.avi": "",
    }
    samples = read(tmp_path, files)
    assert [(s.frame, coded(s)) for s in samples] == [(0, {4: 0, 12: 5}), (1, {4: 1, 12: 0})]
    assert samples[0].path.endswith("LeftVideoSN001_comp.avi")


def test_disfa_plus_joins_by_name_and_shares_disfas_people(tmp_path):
    plus = {"Labels/SN001/A1/AU12.txt": "000.jpg     0\n001.jpg     2\n", "Labels/SN001/A1/AU1.txt": "001.jpg  4\n"}
    folders = write(tmp_path / "plus", plus), write(tmp_path / "old", {"ActionUnit_Labels/SN001/SN001_au4.txt": "1,0"})
    *both, old = read_labels(folders)
    second = max(both)
    assert (second.path, coded(second)) == (str(tmp_path / "plus/Images/SN001/A1/001.jpg"), {1: 4, 12: 2})
    assert (second.subject, second.database, old.database) == (old.subject, "disfa+", "disfa")


def test_ck_plus_reads_intensity_0_as_present(tmp_path):
    text = "   6.0000000e+00   3.0000000e+00\n   1.2000000e+01   0.0000000e+00\n   2.7000000e+01   7.0000000e+00\n\n"
    (sample,) = read(tmp_path, {"FACS/S900/001/S900_001_00000014_facs.txt": text})
    assert coded(sample) == dict.fromkeys(AUS, 0) | {6: 3, 12: UNGRADED, 27: UNGRADED}
    assert sample.path == str(tmp_path / "cohn-kanade-images/S900/001/S900_001_00000014.png")


def test_shoulder_pain_reads_an_empty_file_as_no_au(tmp_path):
    stem = "Frame_Labels/FACS/900-xx900/xx900t1afaff/xx900t1afaff00"
    text = "   4.0000000e+00   2.0000000e+00   0.0000000e+00   0.0000000e+00\n 4.3e+01 1.0e+00 0 0\n"
    blank, wince = read(tmp_path, {f"{stem}1_facs.txt": "", f"{stem}2_facs.txt": text})
    assert coded(blank) == dict.fromkeys([4, 6, 7, 9, 10, 12, 20, 25, 26, 43], 0)
    assert coded(wince) == coded(blank) | {4: 2, 43: UNGRADED}
    assert wince.path == str(tmp_path / "Images/900-xx900/xx900t1afaff/xx900t1afaff002.png")


def test_bp4d_reads_both_headers_its_intensities_and_padded_frames(tmp_path):
    def row(frame, values):
        return ",".join(str(values.get(column, 9) if column else frame) for column in range(100))

    rows = [",".join(map(str, range(100))), row(7, {1: 1, 2: 0, 6: 1, 12: 1}), row(8, {1: 1, 99: 1})]
    files = {
        "AUCoding/AU_OCC/F001_T1.csv": "\n".join(rows),
        "AUCoding/AU_OCC/F002_T1.csv": "1,1,4\n12,0,1\n",
        "AUCoding/AU_INT/AU06/F001_T1_AU06.csv": "7,3\n",
        "AUCoding/AU_INT/AU12/F001_T1_AU12.csv": "7,9\n",
        "AUCoding/AU_INT/AU12/F001_T10_AU12.csv": "7,5\n",
        "Sequences/F001/T1/0007.jpg": "",
        "Sequences/F002/T1/012.jpg": "",
    }
    assert [(s.path, s.subject, coded(s)) for s in read(tmp_path, files)] == [
        (str(tmp_path / "Sequences/F001/T1/0007.jpg"), "bp4d/F001", {1: UNGRADED, 2: 0, 6: 3, 12: UNGRADED}),
        (str(tmp_path / "Sequences/F002/T1/012.jpg"), "bp4d/F002", {1: 0, 4: UNGRADED}),
    ]


@pytest.mark.parametrize("name", ["dataFile_1001.txt", "EmotioNet_FACS_aws.csv", "EmotioNet_FACS_aws.xlsx"])
def test_emotionets_lists_lead_to_downloaded_files(tmp_path, name):
    url, values = "https://example.org/Images/N_1/N_1_00001.jpg", [{1: 0, 12: 1}.get(au, 999) for au in range(1, 61)]
    rows = [
        ["URL", "URL orig", *(f"'AU {au}'" for au in range(1, 61))],
        [f"'{url}'", "'https://example.org/a'", *values],
    ]
    if name.endswith("xlsx"):
        book = openpyxl.Workbook()
        sheet = book.create_sheet("second")
        for row in rows:
            sheet.append(row)
        book.save(tmp_path / name)
    elif name.endswith("csv"):
        write(tmp_path, {name: "\n".join(",".join(map(str, row)) for row in rows)})
    else:
        write(tmp_path, {name: "\t".join(map(str, [url, url, *values]))})
    (sample,) = read(tmp_path, {"got/N_1/N_1_00001.jpg": ""})
    assert (sample.path, coded(sample)) == (str(tmp_path / "got/N_1/N_1_00001.jpg"), {1: 0, 12: UNGRADED})


def test_emotionets_urls_with_one_file_name_keep_their_own_images(tmp_path):
    rows = "".join(f"https://example.org/{path}\tx\t1\n" for path in ("a/1.jpg", "b/1.jpg", "c/1.jpg", "c/2%20.jpg"))
    files = dict.fromkeys(["got/a/1.jpg", "got/b/1.jpg", "1.jpg", "2 .jpg"], "")
    paths = [Path(sample.path) for sample in read(tmp_path, files | {"dataFile_1.txt": rows})]
    found = [str(path.relative_to(tmp_path)) if path.exists() else None for path in paths]
    assert found == ["got/a/1.jpg", "got/b/1.jpg", None, "2 .jpg"]


def test_a_missing_line_in_disfa_shifts_nothing(tmp_path):
    stem = "ActionUnit_Labels/SN001/SN001_au"
    samples = read(tmp_path, {f"{stem}4.txt": "1,0\n3,3\n", f"{stem}12.txt": "2,2\n3,0\n"})
    assert [(s.frame, coded(s)) for s in samples] == [(0, {4: 0}), (1, {12: 2}), (2, {4: 3, 12: 0})]


@pytest.mark.parametrize("images", ["Images/SN001/A1", "Images/SN001/SN001/A1"])
def test_disfa_plus_may_repeat_the_subjects_folder(tmp_path, images):
    (sample,) = read(tmp_path, {"Labels/SN001/SN001/A1/AU12.txt": "000.jpg 2", f"{images}/000.jpg": ""})
    assert sample[:4] == (str(tmp_path / images / "000.jpg"), "disfa/SN001", "disfa+", {12: 2})


def test_bp4d_may_lack_the_folder_au_occ(tmp_path):
    (sample,) = read(tmp_path, {"AUCoding/F001_T1.csv": "0,1,16\n7,0,1\n", "F001/T1/007.jpg": ""})
    assert sample[:4] == (str(tmp_path / "F001/T1/007.jpg"), "bp4d/F001", "bp4d", {1: 0, 16: UNGRADED})


def test_raf_au_leads_to_its_aligned_faces(tmp_path):
    files = {
        "RAFAU_label.txt": "1.jpg L12+B22 \n2.jpg null\n3.jpg 4\n",
        "aligned/1_aligned.jpg": "",
        "original/1.jpg": "",
    }
    samples = read(tmp_path, files)
    assert samples[0].path == str(tmp_path / "aligned/1_aligned.jpg")
    assert list(map(coded, samples)) == [{4: 0, 12: UNGRADED, 22: UNGRADED}, {}, {4: UNGRADED, 12: 0, 22: 0}]


def test_tables_in_two_folders_are_two_databases_with_their_own_people(tmp_path):
    plain, named = "image,subject,au12\na,1,2\n", "image,subject,database,au12\na,1,lab,2\n"
    files = {"A/labels.csv": plain, "B/labels.csv": plain, "B/more.csv": plain, "C/x.csv": named, "D/y.csv": named}
    write(tmp_path, files)
    a, b, more, c, d = samples = read_labels([tmp_path / "A", *(tmp_path / name for name in files)])
    assert [sample.database for sample in samples] == ["A/labels", "B/labels", "more", "lab", "lab"]
    assert a.subject != b.subject == more.subject != c.subject == d.subject


def test_traces_go_from_a_column_that_peaks_at_a(tmp_path):
    text = "image,au04,au06,au09,au12,au43\na,1,A,yes,3,1\n"
    (sample,) = read(tmp_path, {"labels.csv": text}, least_intensity=2)
    assert coded(sample) == {4: 0, 6: 0, 9: UNGRADED, 12: 3, 43: UNGRADED}
    assert coded(read(tmp_path, {})[0])[6] == 1


@pytest.mark.parametrize(
    "code",
    [
        "1C+2B+L14+25",
        "AU1c + AU2b + AU L14 + AU25",
        "AU 1 C, AU 2 B, AU14L, AU 25",
        "25 R14 2b 01C",
        "=1(C)+2(B)+U14+25+",
        "L1A+R1C+2:2+A14+25",
    ],
)
def test_a_facs_code_reads_alike_however_it_is_written(tmp_path, code):
    text = f'image,FACS code\na,"{code}"\nb,0\nc,\nd,27.0\n'
    absent = dict.fromkeys([1, 2, 14, 25, 27], 0)
    assert list(map(coded, read(tmp_path, {"labels.csv": text}))) == [
        absent | {1: 3, 2: 2, 14: UNGRADED, 25: UNGRADED},
        absent,
        {},
        absent | {27: UNGRADED},
    ]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.dictionaries(st.integers(1, 66), st.integers(1, UNGRADED), min_size=1), st.sampled_from(["", *"LRTBUA"]))
def test_any_written_code_is_read_back(levels, side):
    assert facs_code("+".join(f"{side}{au}{' ABCDE '[level].strip()}" for au, level in levels.items())) == levels


def test_a_code_says_nothing_of_hidden_parts(tmp_path):
    text = "image,facs,hidden,looks,Age\na,4B+12A,,Anger + happy,7\nb,4C,mouth chin,other,\nc,70+12B,,,\nd,,,,\n"
    assert [(coded(s), s.hidden, s.looks, s.columns) for s in read(tmp_path, {"labels.csv": text})] == [
        ({4: 2, 12: 1}, (), ("angry", "happy"), {"age": "7"}),
        ({4: 3}, ("mouth", "chin"), ("other",), {"age": ""}),
        ({12: 2}, ("brows",), (), {"age": ""}),
        ({}, None, (), {"age": ""}),
    ]


def test_each_sheet_of_a_workbook_has_its_own_header(tmp_path):
    book = openpyxl.Workbook()
    for rows in [["Coder 1"], ["Image", "FACS"], ["a", 12]], [["FACS", "Image"], ["4B", "b"]]:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "labels.xlsx")
    assert list(map(coded, read(tmp_path, {}))) == [{4: 0, 12: UNGRADED}, {4: 2, 12: 0}]


LAYOUTS = {
    "labels.csv": "image,photo,au12\n",
    "labels.csv ": "image,facs,hidden,looks\n",
    "RAFAU_label.txt": "a.jpg ",
    "dataFile_1.txt": "http://a\tb\t",
    "EmotioNet_FACS.csv": "URL,x,AU 1\n",
    "EmotioNet_FACS.xlsx": "PK",
    "ActionUnit_Labels/SN1/SN1_au1.txt": "",
    "Labels/SN1/a/AU1.txt": "",
    "FACS/S1/1/a_facs.txt": "",
    "AUCoding/AU_OCC/F1_T1.csv": "0,1,99\n",
}
PIECES = st.sampled_from(
    [*',,,\t\n\n "\0é', "0", "1", "9", "12", "1e999", "nan", "-3", "a", "+", "L", "http://a/", "URL"]
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from(list(LAYOUTS)), st.lists(PIECES, max_size=14))
def test_any_text_gives_valid_labels_or_a_message(tmp_path_factory, name, pieces):
    with contextlib.suppress(UserError):
        for sample in read(tmp_path_factory.mktemp("labels"), {name.strip(): LAYOUTS[name] + "".join(pieces)}):
            assert all(0 <= level <= UNGRADED for level in sample.levels.values())

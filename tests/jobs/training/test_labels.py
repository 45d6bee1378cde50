import contextlib

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emotionet_jobs.training.databases import read_labels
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
    return sample.levels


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
    assert coded(sample) == dict.fromkeys(AUS, 0) | {6: 3, 12: UNGRADED}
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


LAYOUTS = {
    "labels.csv": "image,photo,au12\n",
    "dataFile_1.txt": "http://a\tb\t",
    "EmotioNet_FACS.csv": "URL,x,AU 1\n",
    "EmotioNet_FACS.xlsx": "PK",
    "ActionUnit_Labels/SN1/SN1_au1.txt": "",
    "Labels/SN1/a/AU1.txt": "",
    "FACS/S1/1/a_facs.txt": "",
    "AUCoding/AU_OCC/F1_T1.csv": "0,1,99\n",
}
PIECES = st.sampled_from([*',,,\t\n\n "\0é', "0", "1", "9", "12", "1e999", "nan", "-3", "a", "http://a/", "URL"])


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from(list(LAYOUTS)), st.lists(PIECES, max_size=14))
def test_any_text_gives_valid_labels_or_a_message(tmp_path_factory, name, pieces):
    with contextlib.suppress(UserError):
        for sample in read(tmp_path_factory.mktemp("labels"), {name: LAYOUTS[name] + "".join(pieces)}):
            assert all(0 <= level <= UNGRADED for level in sample.levels.values())

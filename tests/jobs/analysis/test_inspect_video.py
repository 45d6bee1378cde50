import io
import json
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from emotionet_jobs import api
from emotionet_jobs.cli.app import app
from emotionet_jobs.cli.demo import PHOTOS
from emotionet_schemas.errors import UserError
from emotionet_udf.imaging.video import Video
from emotionet_udf.recognition.model import Model
from support.videos import coming_and_going, photo, swaying, write_video

COLLINS = PHOTOS / "collins.jpg"


def inspect(*arguments):
    result = CliRunner().invoke(app, ["inspect", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def rows_of(*arguments):
    return json.loads(inspect(*arguments, "--format", "json").stdout)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "clip %d.mp4", coming_and_going(), 20, container="mp4")


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    """Six frames of a smile, after two of nothing."""
    frames = [np.zeros((360, 640, 3), np.uint8)] * 2 + list(swaying(6, height=360))
    return write_video(tmp_path_factory.mktemp("short") / "short.mp4", frames, 25)


def test_each_face_is_followed_in_just_the_frames_that_show_it(video):
    rows = rows_of(video)
    drifting, later = ([row for row in rows if row["face"] == track] for track in (0, 1))
    assert [row["frame"] for row in drifting] == list(range(30))
    assert [row["frame"] for row in later] == [*range(5, 20), *range(22, 40)]
    assert len(rows) == len(drifting) + len(later)
    assert [row["x"] + 4 * row["frame"] for row in drifting] == pytest.approx([drifting[0]["x"]] * 30, abs=4)
    assert all(12 in row["aus"] for row in drifting)
    assert later[-1]["seconds"] == 39 / 20


def test_a_cut_leaves_no_ghost_of_the_face_before_it(tmp_path):
    collins, hopper = photo("collins.jpg")[:360], cv2.resize(photo("hopper.jpg"), (512, 600))[70:430]
    rows = rows_of(write_video(tmp_path / "cut.avi", [collins] * 4 + [hopper] * 4 + [collins] * 4, 20))
    assert [row["frame"] for row in rows] == list(range(12))
    assert [row["width"] for row in rows] == pytest.approx([94] * 4 + [188] * 4 + [94] * 4, rel=0.06)


def test_a_folder_gives_its_photos_its_videos_and_its_study(short, tmp_path):
    shutil.copy(short, tmp_path / "a.jpg")
    shutil.copy(COLLINS, tmp_path / "b.mp4")
    (tmp_path / "c.mp4").write_bytes(short.read_bytes()[:500])
    (tmp_path / "study.csv").write_text("file,participant,baseline\na.jpg,P1,b.mp4\nb.mp4,P2\n")
    rows = rows_of(tmp_path, "--fps", 12.5, "--no-emotions")
    assert [(row["file"][-5:], row["participant"], row["frame"], row["status"]) for row in rows] == [
        ("a.jpg", "P1", 0, "no_face"),
        *(("a.jpg", "P1", frame, "annotated") for frame in (2, 4, 6)),
        ("b.mp4", "P2", None, "annotated"),
        ("c.mp4", None, None, "undecodable"),
    ]
    assert (rows[1]["baseline"], 12 in rows[4]["aus"]) == ("photo", True)
    assert rows[1]["au12_intensity"] < rows[4]["au12_intensity"] - 1
    assert not [name for name in rows[0] if "emotion" in name or "happy" in name]
    assert "P1" in inspect(tmp_path).stdout


def test_a_script_for_openface_reads_the_csv(short):
    lines = pd.read_csv(io.StringIO(inspect(short, "--format", "openface").stdout))
    graded = [1, 2, 4, 5, 6, 7, 9, 10, 12, 14, 15, 17, 20, 23, 25, 26, 45]
    known = {*Model.load().aus, 45}
    assert list(lines.columns) == [
        *("frame", "face_id", "timestamp", "confidence", "success"),
        *("pose_Tx", "pose_Ty", "pose_Tz", "pose_Rx", "pose_Ry", "pose_Rz"),
        *(f"{axis}_{point}" for axis in "xy" for point in range(68)),
        *(f"AU{au:02d}_r" for au in graded if au in known),
        *(f"AU{au:02d}_c" for au in sorted([*graded, 28]) if au in known),
    ]
    assert lines.frame.tolist() == list(range(1, 9))
    assert lines.timestamp.tolist() == pytest.approx(np.arange(8) / 25)
    assert lines.success.tolist() == lines.AU12_c.tolist() == [0] * 2 + [1] * 6
    assert not lines.iloc[:2, 3:].any(axis=None)
    good = lines[(lines.success == 1) & (lines.confidence > 0.8)]
    assert good.AU12_r.between(1, 5).all() and len(good) == 6
    face = good.iloc[0]
    assert face.x_0 < face.x_36 < face.x_39 < face.x_30 < face.x_42 < face.x_45 < face.x_16
    assert face.x_48 < face.x_60 < face.x_61 < face.x_62 < face.x_63 < face.x_64 < face.x_54
    assert face.y_19 < face.y_37 < face.y_41 < face.y_33 < face.y_51 < face.y_62 < face.y_66 < face.y_57 < face.y_8


def test_each_video_gets_a_file_of_its_own(short, tmp_path):
    for name in ("p1/a.mp4", "p2/a.mp4", "p2/a.mov"):
        (tmp_path / "in" / name).parent.mkdir(exist_ok=True, parents=True)
        shutil.copy(short, tmp_path / "in" / name)
    inspect(tmp_path / "in", "--format", "openface", "--out", tmp_path / "out", "--episodes", tmp_path / "e.csv")
    written = sorted(str(path.relative_to(tmp_path / "out")) for path in (tmp_path / "out").rglob("*.*"))
    assert written == ["p1/a.csv", "p2/a.mov.csv", "p2/a.mp4.csv"]
    smiles = pd.read_csv(tmp_path / "e.csv").query("au == 12")
    assert smiles[["onset_frame", "offset_frame", "onset_seconds"]].values.tolist() == [[2, 7, 0.08]] * 3


def test_the_timeline_and_the_overlay_show_the_aus(video, short, tmp_path):
    inspect(video, "--timeline", tmp_path / "timeline.svg")
    inspect(short, "--timeline", tmp_path / "plain.svg", "--no-emotions", "--overlay", tmp_path / "drawn.mp4")
    timeline, plain = ((tmp_path / f"{name}.svg").read_text("utf-8") for name in ("timeline", "plain"))
    assert all(words in timeline for words in ("lip corner puller", "blink", "happy", "face 1"))
    assert "happy" not in plain
    frames = list(Video(io.BytesIO((tmp_path / "drawn.mp4").read_bytes())).frames())
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(8) / 25)
    lettering = [(frame.picture().rgb[40:, 1280:] > 128).sum() for frame in frames]
    assert max(lettering[:2]) == 0 < 1000 < min(lettering[2:])


def test_what_cannot_be_done_is_refused_with_the_cause(video, short, tmp_path):
    (tmp_path / "cut.mp4").write_bytes(short.read_bytes()[:500])
    for arguments, message in [
        ([tmp_path / "cut.mp4"], "damaged video"),
        ([tmp_path / "cut.mp4", "--format", "openface"], "damaged video"),
        ([video, "--picture", tmp_path / "a.png"], "use --timeline"),
        ([COLLINS, "--timeline", tmp_path / "a.png"], "use --picture"),
        ([COLLINS, "--format", "openface"], "no file is one"),
        ([video, short, "--format", "openface"], "with --out"),
        ([video, "--format", "openface", "--out", tmp_path], "new or empty"),
        ([video, "--overlay", video], "would overwrite"),
        ([video, "--fps", "-1"], "fps must be from"),
        ([video, "--baseline", "rest.jpg"], "is not a photo"),
        ([video, "--baseline", PHOTOS / "rocket.jpg"], "shows no faces"),
        ([video, "--baseline", COLLINS], "a video of one face"),
        ([short, "--baseline", "5-9"], "no face is seen in the baseline"),
    ]:
        with pytest.raises(UserError, match=message):
            inspect(*arguments)


def test_python_gives_the_same_rows_with_landmarks_crops_and_episodes(short):
    frames = api.annotate_video(short, landmarks=True, crops=True)
    printed = pd.DataFrame(rows_of(short)).drop(columns="file")
    numeric = printed.select_dtypes("number").columns
    assert set(frames.columns) == {*printed.columns, "landmarks", "crop", "mesh"}
    np.testing.assert_allclose(frames[numeric].astype(float), printed[numeric], rtol=1e-6)
    assert frames.landmarks[0] is frames.crop[0] is None
    last = frames.iloc[-1]
    assert (last.landmarks.shape, last.crop.size, last.mesh.shape) == ((68, 2), (192, 192), (468, 3))
    assert last.landmarks[8] == pytest.approx((last.x + last.width / 2, last.y + last.height), abs=15)
    assert api.episodes(frames).query("au == 12").offset_frame.tolist() == [7]
    with pytest.raises(UserError, match="one video"):
        api.episodes(pd.concat([frames, frames]))
    for bad, message in [(COLLINS, "known video format"), ("missing.mp4", "cannot read")]:
        with pytest.raises(UserError, match=message):
            api.annotate_video(bad)


@pytest.mark.parametrize(
    ("name", "control"),
    [
        ("interlaced.mts", "control_progressive.mts"),
        ("anamorphic.mp4", "control_square_pixels.mp4"),
        ("b_frames.avi", "control_progressive.mts"),
        ("camcorder.m2ts", "control_progressive.mts"),
        ("turned.mts", "control_progressive.mts"),
    ],
)
def test_a_camcorder_s_file_gets_the_labels_of_its_control(shared, name, control):
    rows, (right, *_) = (rows_of(shared / "tricky" / each) for each in (name, control))
    assert [row["seconds"] for row in rows] == pytest.approx(np.arange(24 if name == "turned.mts" else 12) / 25)
    assert {(tuple(row["aus"]), row["emotion"]) for row in rows} == {(tuple(right["aus"]), right["emotion"])}

import io
import itertools
import random
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy.spatial.transform import Rotation

from emotionet_schemas.errors import UserError
from emotionet_udf.faces import mesh
from emotionet_udf.features.shape import template
from emotionet_udf.imaging.picture import Region
from emotionet_udf.imaging.video import Video
from emotionet_udf.photos import Coder
from emotionet_udf.recognition.model import Model
from emotionet_udf.video import blocks, landmarks, openface, timeline
from emotionet_udf.video.baseline import Baseline, NoBaseline
from emotionet_udf.video.episodes import Episodes
from support.videos import swaying, write_video

RATE = 30


@pytest.fixture(scope="module")
def coder():
    return Coder(Model.load())


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Twenty-four seconds at four frames a second, with a key frame every 3.25."""
    path = write_video(tmp_path_factory.mktemp("clip") / "a.mp4", swaying(96, height=180), 4, g=13)
    return Video(io.BytesIO(path.read_bytes()))


@pytest.fixture(scope="module")
def made_up(clip, coder):
    """Code series that a test makes up: log odds by AU, and any of the other measures."""
    real = next(blocks.measure(clip, coder, fps=0.1))

    def code(odds, baseline=None, seen=None, grade=3, rate=RATE, coder=coder, **measures):
        count = len(next(iter(odds.values())))
        scores, faces = (blocks.taken(arrays, np.zeros(count, int)) for arrays in (real.scores, real.faces))
        scores["margins"] = np.column_stack([odds.get(au, [-8] * count) for au in coder.model.aus]).astype(np.float32)
        scores |= {"log_odds": scores["margins"], "grades": np.ones_like(scores["margins"]) * np.c_[grade]}
        for name, values in measures.items():
            (scores if name in scores else faces)[name] = np.asarray(values, np.float32)
        seen, made = np.ones(count, bool) if seen is None else np.array(seen, bool), []
        for own in np.split(np.arange(count), range(10 * rate, count, 10 * rate)):
            at = np.flatnonzero(seen[own])
            frames = {"frame": own - own[0], "seconds": own / rate, "size": np.tile([320, 180], (len(own), 1))}
            found = blocks.taken(faces, own[at]) | {"at": at, "number": np.cumsum(np.diff(at, prepend=0) > 1)}
            made.append(
                blocks.Block(len(own), frames, *((found, blocks.taken(scores, own[at])) if len(at) else ({}, {})))
            )
        return pa.concat_tables(timeline.code(lambda: made, coder, baseline and Baseline.parse(baseline)))

    return code


def series(count, *spans, low=-4.0, high=4.0):
    values = np.full(count, low)
    for first, last in spans:
        values[first : last + 1] = high
    return values


def episodes_of(*tables):
    found = Episodes()
    for rows in tables:
        found.add(rows)
    return found.table().to_pylist()


def spans(rows, au):
    return [(each["onset_frame"], each["offset_frame"]) for each in episodes_of(rows) if each["au"] == au]


@pytest.mark.parametrize("fps", [None, 1.5])
def test_the_rows_do_not_depend_on_the_cuts(clip, coder, fps):
    whole = list(blocks.measure(clip, coder, fps))
    blocks.write_blocks(file := io.BytesIO(), (b for n in range(4) for b in blocks.measure(clip, coder, fps, n, n + 1)))
    one, other = (
        pa.concat_tables(timeline.code(source, coder, Baseline.parse("track")))
        for source in (lambda: whole, lambda: blocks.read_blocks(file))
    )
    assert one.equals(other)
    assert one["frame"].to_pylist() == [n for n in range(96) if not fps or n % 8 in (0, 3, 6)]
    assert one["seconds"].to_pylist() == [n / 4 for n in one["frame"].to_pylist()]
    assert set(one["face"].to_pylist()) == {0}
    assert all(12 in aus for aus in one["aus"].to_pylist())


def test_flicker_goes_and_onsets_stay_also_where_blocks_meet(made_up):
    raw = series(700, (20, 20), (40, 41), (100, 149), (152, 200), (299, 300), (598, 601))
    rows = made_up({4: raw})
    assert spans(rows, 4) == [(100, 200), (598, 601)]
    assert rows["au04_prob"].to_numpy() == pytest.approx(1 / (1 + np.exp(-raw)), abs=1e-3)


def test_noise_leaves_few_short_episodes_and_reversing_time_changes_nothing(made_up):
    raw = np.random.default_rng(0).normal(np.sin(np.arange(900) / 20), 1)
    forwards, backwards = spans(made_up({4: raw}), 4), spans(made_up({4: raw[::-1]}), 4)
    assert forwards == [(899 - last, 899 - first) for first, last in reversed(backwards)]
    assert np.mean([last - first < 2 for first, last in forwards]) <= 0.1


def test_an_episode_has_its_apex_and_tells_whether_its_ends_were_seen(made_up):
    grade = 5 - abs(np.arange(100) - 50).clip(2, 12) / 4
    rows = made_up({12: series(100, (0, 9), (40, 64), (80, 99), high=12)}, seen=series(100, (90, 92)) < 0, grade=grade)
    found = [(e["onset_frame"], e["offset_frame"], e["onset_seen"], e["offset_seen"]) for e in episodes_of(rows)]
    assert found == [(0, 9, False, True), (40, 64, True, True), (80, 89, True, False), (93, 99, False, False)]
    middle = episodes_of(rows)[1]
    assert (middle["apex_frame"], middle["apex_seconds"], middle["peak"]) == (48, 1.6, 4.5)
    assert rows["status"].to_pylist()[89:94] == ["annotated", "no_face", "no_face", "no_face", "annotated"]
    assert set(rows["face"].drop_null().to_pylist()) == {0}


def test_episodes_are_the_same_however_the_rows_arrive(made_up):
    noise, chance = np.random.default_rng(1).normal(size=(3, 200)), random.Random(1)
    rows = made_up({1: noise[0], 12: noise[1]}, seen=noise[2] < 1.8)
    assert len(episodes_of(rows)) > 15
    for _ in range(5):
        cuts = [0, *sorted(chance.sample(range(200), 30)), 200]
        assert episodes_of(*(rows[a:b] for a, b in itertools.pairwise(cuts))) == episodes_of(rows)


def test_a_blink_is_a_short_closure(made_up):
    opening = series(400, (30, 31), (60, 69), (100, 159), (297, 302), low=0.3, high=0.18)
    opening[200:205] = 0.26
    assert spans(made_up({4: series(400)}, eye_opening=opening), 45) == [(30, 31), (60, 69), (297, 302)]
    assert spans(made_up({43: series(400, (60, 69), (280, 320))}, eye_opening=opening), 45) == [(30, 31), (60, 69)]
    assert made_up({4: series(400)}, eye_opening=opening, rate=5)["au45"].null_count == 400


def test_what_is_hidden_is_null_and_ends_an_episode_unseen(made_up, coder):
    if "eyes" not in coder.model.parts:
        pytest.skip("the model does not tell hidden parts")
    hidden = np.column_stack([series(60, *[(30, 59)] * (part == "eyes")) for part in coder.model.parts])
    rows = made_up({7: series(60, (10, 59)), 12: series(60, (10, 59))}, hidden=hidden)
    assert [(e["au"], e["offset_frame"], e["offset_seen"]) for e in episodes_of(rows)] == [
        (7, 29, False),
        (12, 59, False),
    ]
    last, line = rows.to_pylist()[-1], openface.converted(rows, coder.model.aus).to_pylist()[-1]
    assert [last[name] for name in ("hidden", "au07", "au07_prob", "au45")] == [["eyes"], None, None, None]
    assert [line[name] for name in ("AU07_r", "AU07_c", "AU45_c", "AU12_c")] == [None, None, None, 1]


@pytest.mark.parametrize("baseline", ["0-1", "0:00-0:01.5", "track"])
def test_a_baseline_takes_off_what_the_face_shows_at_rest(made_up, baseline):
    odds = {4: series(200, (120, 150), low=1, high=6), 12: series(200, (60, 90))}
    grade = series(200, (120, 150), low=1.5, high=4.5)
    assert spans(made_up(odds, grade=grade), 4) == [(0, 199)]
    rows = made_up(odds, baseline, grade=grade)
    assert (spans(rows, 4), spans(rows, 12)) == ([(120, 150)], [(60, 90)])
    assert (rows["au04"][130].as_py(), rows["au04_prob"][0].as_py()) == (4, pytest.approx(0.731))
    assert rows["baseline"][0].as_py() == ("track" if baseline == "track" else "stretch")


def test_an_estimated_baseline_spares_what_may_be_one_long_expression(made_up):
    rows = made_up({12: series(90, low=0.3), 6: series(90, low=1), 25: series(90, low=1)}, "track", grade=1)
    assert set(map(tuple, rows["aus"].to_pylist())) == {(6, 12, 25)}
    assert spans(made_up({12: series(90, (30, 59), low=2.5, high=9)}, "track", grade=1), 12) == [(0, 89)]
    assert spans(made_up({12: series(90, (30, 59), low=0.3, high=9)}, "track", grade=1), 12) == [(30, 59)]
    assert spans(made_up({4: series(90, low=5)}, "track", grade=4), 4) == [(0, 89)]


def test_a_short_track_of_a_long_video_is_judged_from_all_its_frames(made_up, monkeypatch):
    monkeypatch.setattr("emotionet_udf.video.baseline._MOST_SAMPLES", 30)
    frowns = (300, 599), (865, 875)
    odds, grade = series(900, *frowns, low=1, high=6), series(900, *frowns, low=1.5, high=4.5)
    views = np.repeat([(100, 90, 80), (220, 90, 80)], [800, 100], axis=0)
    rows = made_up({4: odds}, "track", series(900, (0, 799), (855, 884)) > 0, grade, view=views)
    assert spans(rows, 4) == list(frowns)
    assert rows.filter(rows["face"].to_numpy() == 1)["au04"].to_pylist() == [0] * 10 + [4] * 11 + [0] * 9


def test_a_baseline_without_a_face_is_refused(made_up):
    with pytest.raises(NoBaseline, match="from 0 to 1 seconds"):
        made_up({4: series(90)}, "0-1", seen=series(90, (40, 89)) > 0)
    with pytest.raises(UserError, match="no stretch of time"):
        Baseline.parse("5-2")


def test_a_track_is_a_place(made_up):
    views = np.repeat([(100, 90, 80), (220, 90, 80), (104, 92, 80)], 300, axis=0)
    rows = made_up({4: series(900)}, view=views, seen=series(900, (590, 799)) < 0)
    assert [face for face, _ in itertools.groupby(rows["face"].to_pylist())] == [0, 1, None, 0]


def test_without_emotions_none_is_measured_or_given(clip, coder, made_up):
    quiet = replace(coder, emotions=False)
    assert not next(blocks.measure(clip, quiet, fps=0.1)).scores["looks"].any()
    rows = made_up({12: series(9, low=5), 25: series(9, low=5)}, coder=quiet)
    assert rows["emotion"].null_count == rows["prototype"].null_count == rows["happy_prob"].null_count == 9


@pytest.mark.parametrize("angles", [(0.3, 0, 0), (0, 0.4, 0), (0, 0, 0.2), (-0.2, -0.3, 0.25)])
@pytest.mark.parametrize("place", [(0, 0, 700), (250, -120, 900)])
def test_openface_s_pose_is_that_of_a_head_turned_by_its_convention(made_up, coder, angles, place):
    """Turn the mean mesh by Rx Ry Rz, photograph it with OpenFace's camera, and ask for the pose."""
    head = template()[0] - template()[0][landmarks._POINTS].mean(axis=0)
    head *= 63 / np.linalg.norm(head[[33, 133]].mean(axis=0) - head[[263, 362]].mean(axis=0))
    level = mesh.Fit(Region(0, 0, 1), None, head, [], 0).pose()[1]
    turn = Rotation.from_euler("XYZ", angles) * Rotation.from_euler("x", level, degrees=True)
    points = turn.apply(head) + place
    pixels = points[:, :2] / points[:, 2:] * 875 + (640, 360)
    sight = Rotation.align_vectors([(0, 0, 1), (0, 1, 0)], [place, (0, 1, 0)], [np.inf, 1])[0]
    seen = sight.apply(turn.apply(head))
    roll = np.arctan2(*(seen[263] - seen[33])[1::-1])  # a crop has the eyes level
    pose = mesh.Fit(Region(0, 0, 1, roll), None, Rotation.from_euler("z", -roll).apply(seen), [], 0).pose()
    rows = made_up({4: series(1)}, pose=[pose], landmarks=[pixels[landmarks._POINTS]])
    for name, size in (("frame_width", 1280), ("frame_height", 720)):
        rows = rows.set_column(rows.column_names.index(name), name, [[size]])
    (line,) = openface.converted(rows, coder.model.aus).to_pylist()
    assert [line[f"pose_R{axis}"] for axis in "xyz"] == pytest.approx(angles, abs=0.02)
    assert [line[f"pose_T{axis}"] for axis in "xyz"] == pytest.approx(place, abs=0.07 * place[2])

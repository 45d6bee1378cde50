import io
import itertools
import random
import socket
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from emotionet_udf.imaging import containers, video
from emotionet_udf.imaging.containers import container_of
from emotionet_udf.imaging.decoding import BadImage, TooLarge
from emotionet_udf.imaging.picture import Region
from emotionet_udf.imaging.planes import PlanarPicture
from emotionet_udf.imaging.video import Video
from support.videos import photo, write_video

COUNT = 80


def counting(count=COUNT, size=(48, 176)):
    """Yield frames in which a white bar stands at twice the frame's number."""
    for number in range(count):
        frame = np.full((*size, 3), 40, np.uint8)
        frame[:, 2 * number : 2 * number + 8] = 230
        yield frame


def number_in(frame):
    return round(np.flatnonzero(frame.picture().rgb.mean(axis=(0, 2)) > 135)[0] / 2)


def opened(path):
    return Video(io.BytesIO(path.read_bytes()))


def pixels(frames):
    return [(frame.seconds, frame.picture().rgb.tobytes()) for frame in frames]


INTERLACED = {"flags": "+ildct+ilme"}
KINDS = {
    "mp4": ("mp4", "libx264", {"bf": 3}),
    "mp4 of open groups": ("mp4", "libx264", {"x264-params": "open-gop=1:scenecut=0:b-adapt=0"}),
    "mp4 of one key frame": ("mp4", "libx264", {"g": 999, "sc_threshold": 0}),
    "mkv": ("matroska", "libx264", {}),
    "webm": ("webm", "libvpx", {}),
    "avi with B frames": ("avi", "mpeg4", {"bf": 2}),
    "avi of H.264": ("avi", "libx264", {"bf": 2}),
    "ts": ("mpegts", "libx264", {}),
    "interlaced ts": ("mpegts", "libx264", INTERLACED),
    "interlaced vob": ("vob", "mpeg2video", {"bf": 2, **INTERLACED}),
    "mpg": ("mpeg", "mpeg1video", {}),
    "m2v": ("mpeg2video", "mpeg2video", {"bf": 2}),
    "mxf": ("mxf", "mpeg2video", {}),
    "wmv": ("asf", "wmv2", {}),
    "flv": ("flv", "flv", {}),
    "y4m": ("yuv4mpegpipe", "rawvideo", {}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_frame_has_its_true_time_wherever_reading_starts(kind, tmp_path):
    container, codec, options = KINDS[kind]
    clip = opened(write_video(tmp_path / "no suffix", counting(), 25, codec, container, **{"g": 12} | options))
    frames, outline = list(clip.frames()), clip.outline()
    assert [number_in(frame) for frame in frames] == list(range(COUNT))
    assert [frame.seconds for frame in frames] == pytest.approx([number / 25 for number in range(COUNT)])
    assert (outline.width, outline.height, outline.frames, outline.cut_off) == (176, 48, COUNT, None)
    assert outline.seconds == pytest.approx(COUNT / 25, abs=0.09)
    assert outline.seekable
    chance = random.Random(kind)
    cuts = sorted([0, 0.48, 1.92, 3.16, *(chance.uniform(0, 3.2) for _ in range(4)), 5, 9])
    assert pixels(frame for span in itertools.pairwise(cuts) for frame in clip.frames(*span)) == pixels(frames)


def test_uneven_times_are_kept(tmp_path):
    times = [500, 533, 600, 610, 2000, 2033, 15000]
    clip = opened(write_video(tmp_path / "a.mkv", counting(7), times=times))
    assert [frame.seconds for frame in clip.frames()] == pytest.approx([(time - 500) / 1000 for time in times])


def test_time_runs_on_where_two_recordings_are_joined(tmp_path):
    wide = write_video(tmp_path / "a.ts", counting(50), 25).read_bytes()
    tall = write_video(tmp_path / "b.ts", counting(10, (176, 48)), 25).read_bytes()
    clip = Video(io.BytesIO(wide + tall))
    assert [frame.seconds for frame in clip.frames()] == pytest.approx([number / 25 for number in range(60)])
    assert [frame.picture().rgb.shape[:2] for frame in clip.frames()] == [(48, 176)] * 50 + [(176, 48)] * 10
    assert not clip.outline().seekable


def test_frames_are_upright_with_square_pixels(tmp_path):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(-90)

    (frame,) = opened(write_video(tmp_path / "a.mp4", counting(1), prepare=prepare)).frames()
    rgb = frame.picture().rgb
    assert (frame.size, rgb.shape) == ((48, 352), (352, 48, 3))
    assert np.flatnonzero(rgb.mean(axis=(1, 2)) > 135).tolist() == list(range(16))  # the left edge is now the top


def test_what_moves_between_two_fields_is_not_combed(tmp_path):
    moments = list(counting(80))[::8]
    woven = [
        np.where(np.arange(48)[:, None, None] % 2, *pair) for pair in zip(moments[::2], moments[1::2], strict=True)
    ]
    clip = opened(write_video(tmp_path / "a.ts", woven, 25, crf=5, **INTERLACED))
    combing = [np.abs(np.diff(frame.picture().rgb.astype(int), axis=0)).mean() for frame in clip.frames()]
    assert np.abs(np.diff(woven[0].astype(int), axis=0)).mean() > 15
    assert len(combing) == 5
    assert max(combing[1:-1]) < 2


@pytest.mark.parametrize(("space", "levels", "turn"), [(1, 1, 0), (5, 1, 90), (5, 2, 180), (2, 0, -90)])
def test_a_view_cut_from_the_planes_is_that_of_the_whole_picture(space, levels, turn, tmp_path):
    def prepare(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = space, levels
        stream.set_display_rotation(turn)

    (frame,) = opened(write_video(tmp_path / "a.mp4", [photo("collins.jpg")[:500, :410]], prepare=prepare)).frames()
    assert isinstance(frame.for_views(), PlanarPicture)
    for region in (Region(220, 130, 150, 0.2), Region(200, 300, 420, -1), Region(150, 350, 60)):
        quick, whole = (picture.view(region, 192).astype(int) for picture in (frame.for_views(), frame.picture()))
        assert np.abs(quick - whole).mean() < 2
        assert (quick - whole).mean(axis=(0, 1)) == pytest.approx([0, 0, 0], abs=1)


def test_ten_bits_of_high_dynamic_range_are_read(tmp_path):
    def prepare(stream):
        coder = stream.codec_context
        coder.pix_fmt, coder.color_trc, coder.color_primaries, coder.colorspace = "yuv420p10le", 18, 9, 9

    clip = opened(write_video(tmp_path / "a.mov", counting(3), prepare=prepare))
    assert [number_in(frame) for frame in clip.frames()] == [0, 1, 2]


def test_a_file_that_is_cut_off_gives_its_frames_and_says_so(tmp_path):
    data = write_video(tmp_path / "a.mkv", counting(), 25, "ffv1").read_bytes()
    clip = Video(io.BytesIO(data[: len(data) // 2]))
    numbers = [number_in(frame) for frame in clip.frames()]
    assert 30 < len(numbers) < 45
    assert numbers == list(range(len(numbers)))
    assert "of the 3.2 seconds" in clip.outline().cut_off


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.avi", "a.mkv"])
def test_damage_costs_frames_or_is_named(name, tmp_path):
    whole, chance, read = write_video(tmp_path / name, counting(30), g=5).read_bytes(), random.Random(name), 0
    for _ in range(25):
        data, at = bytearray(whole), chance.randrange(len(whole))
        data[at : at + 40] = chance.randbytes(40)
        try:
            clip = Video(io.BytesIO(data))
            clip.outline()
            times = [seconds for seconds, _ in pixels(clip.frames())]
        except BadImage:
            continue
        assert times == sorted(times)
        read += len(times) >= 20
    assert read >= 10


def test_a_playlist_opens_nothing_that_it_names(tmp_path):
    named = write_video(tmp_path / "named.ts", counting(3))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for target in (named, f"http://127.0.0.1:{server.getsockname()[1]}/named.ts"):
            for text in (
                f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n",
                f"ffconcat version 1.0\nfile {target}\n",
            ):
                (tmp_path / "list.m3u8").write_text(text)
                with (tmp_path / "list.m3u8").open("rb") as file, pytest.raises(BadImage, match="known video format"):
                    Video(file)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_photos_text_and_sound_are_not_videos(tmp_path):
    Image.new("RGB", (64, 64)).save(tmp_path / "a.avif")
    assert container_of((tmp_path / "a.avif").read_bytes()) is None
    assert container_of(b"G" * 2000) is None
    assert container_of(b"the free text") is None
    with av.open(str(tmp_path / "a.m4a"), "w") as file:
        stream = file.add_stream("aac", 8000)
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        file.mux(stream.encode(silence) + stream.encode())
    with pytest.raises(BadImage, match="only sound"):
        opened(tmp_path / "a.m4a")


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (containers, "MAX_VIDEO_BYTES", "GB"),
        (video, "MAX_FRAME_PIXELS", "176 x 48"),
        (video, "MAX_FRAMES", "frames"),
        (video, "MAX_SECONDS", "hours"),
    ],
)
def test_limits(module, limit, message, tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", counting())
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(TooLarge, match=message):
        opened(path).outline()

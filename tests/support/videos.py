"""Test videos made from the shipped photos."""

import math
from fractions import Fraction

import av
import cv2
import numpy as np

from emotionet_jobs.cli.demo import PHOTOS


def write_video(path, frames, rate=30, codec="libx264", container=None, times=None, prepare=None, **options):
    """Encode RGB frames. `times` are in milliseconds, `prepare` may change the stream, `options` go to the codec."""
    with av.open(str(path), "w", format=container) as file:
        stream = None
        for number, rgb in enumerate(frames):
            if stream is None:
                fast = {"preset": "veryfast"} if codec == "libx264" else {}
                stream = file.add_stream(codec, rate, options=fast | {k: str(v) for k, v in options.items()})
                coder = stream.codec_context
                coder.height, coder.width, coder.thread_count = *rgb.shape[:2], 1
                coder.time_base = Fraction(1, 1000) if times else 1 / Fraction(rate)
                if prepare:
                    prepare(stream)
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), "rgb24")
            frame.pts, frame.time_base = times[number] if times else number, coder.time_base
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def photo(name):
    return cv2.imread(str(PHOTOS / name), cv2.IMREAD_COLOR_RGB)


def swaying(frames, photos=("collins.jpg",), height=720):
    """Yield frames of the shipped photos side by side, swaying."""
    size = height * 16 // 9, height
    scene = np.hstack([cv2.resize(photo(name)[:400, 50:450], (640, 640)) for name in photos])
    for number in range(frames):
        sway = math.sin(number / 15)
        matrix = cv2.getRotationMatrix2D((scene.shape[1] / 2, 320), 6 * sway, height / 720)
        matrix[:, 2] += (size[0] - scene.shape[1]) / 2 + height / 12 * sway, (height - 640) / 2
        yield cv2.warpAffine(scene, matrix, size, borderValue=(110, 110, 110))


def make_video(path, frames, photos=("collins.jpg",), height=720):
    """Film the shipped photos at 30 frames a second."""
    write_video(path, swaying(frames, photos, height))


def coming_and_going():
    """Yield 40 frames: one face drifts until frame 29, and another is there from frame 5, but for frames 20 and 21."""
    collins, hopper = photo("collins.jpg")[:256, 100:356], cv2.resize(photo("hopper.jpg"), (256, 300))
    for number in range(40):
        frame = np.full((360, 640, 3), 120, np.uint8)
        if number < 30:
            frame[50:306, 380 - 4 * number : 636 - 4 * number] = collins
        if number >= 5 and number not in (20, 21):
            frame[30:330, :256] = hopper
        yield frame

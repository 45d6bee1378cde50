"""Writes a video with each face's landmarks and AUs drawn on it."""

import itertools
from contextlib import ExitStack, closing
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import pyarrow as pa

from emotionet_schemas.facs import BLINK, INTENSITIES, au_column, au_name
from emotionet_schemas.series import BLINKING, BOX
from emotionet_schemas.statuses import Status
from emotionet_udf.imaging.picture import Pixels
from emotionet_udf.imaging.video import Outline, Video

Row = dict[str, Any]

SUFFIXES = (".mp4", ".mkv", ".mov")
_HEIGHT, _MOST_WIDTH, _PANEL = 720, 1280, 320
_LINE, _MARGIN, _BAR = 26, 14, 80
_TICK = Fraction(1, 90_000)
_PAPER, _WHITE, _GREY = (24, 28, 36), (240, 243, 248), (150, 160, 176)
_COLOURS = [(25, 227, 255), (255, 196, 61), (140, 235, 120), (255, 140, 190), (190, 165, 255), (255, 150, 100)]


class Overlay(ExitStack):
    """Takes the rows of the video at `source` in order, and writes the frames that they cover, without sound."""

    def __init__(self, path: Path, source: Path, outline: Outline) -> None:
        super().__init__()
        frames = self.enter_context(closing(Video(self.enter_context(source.open("rb"))).frames()))
        self._frames, self._tick = enumerate(frames), -1
        self._width = 2 * round(min(_MOST_WIDTH, _HEIGHT * outline.width / outline.height) / 2) or 2
        container = {".mkv": "matroska"}.get(path.suffix.lower(), path.suffix.lower()[1:])
        self._file = self.enter_context(av.open(self.enter_context(path.open("wb")), "w", format=container))
        rate = max(1, round(outline.frames / outline.seconds))
        self._stream = self._file.add_stream("libx264", rate, options={"preset": "veryfast", "crf": "20"})
        codec = self._stream.codec_context
        codec.width, codec.height, codec.time_base = self._width + _PANEL, _HEIGHT, _TICK
        self.callback(lambda: self._file.mux(self._stream.encode()))

    def add(self, rows: pa.Table) -> None:
        for number, own in itertools.groupby(rows.to_pylist(), lambda row: row["frame"]):
            frame = next(frame for at, frame in self._frames if at == number)
            faces = [row for row in own if row["status"] == Status.ANNOTATED]
            drawn = av.VideoFrame.from_ndarray(self._drawn(frame.picture().rgb, number, frame.seconds, faces), "rgb24")
            self._tick = max(self._tick + 1, round(frame.seconds / _TICK))
            drawn.pts, drawn.time_base = self._tick, _TICK
            self._file.mux(self._stream.encode(drawn))

    def _drawn(self, rgb: Pixels, number: int, seconds: float, faces: list[Row]) -> Pixels:
        scale = min(self._width / rgb.shape[1], _HEIGHT / rgb.shape[0])
        width, height = max(1, round(rgb.shape[1] * scale)), max(1, round(rgb.shape[0] * scale))
        left, top = (self._width - width) // 2, (_HEIGHT - height) // 2
        canvas = np.full((_HEIGHT, self._width + _PANEL, 3), _PAPER, np.uint8)
        shown, panel = canvas[top : top + height, left : left + width], canvas[:, self._width :]
        shown[:] = cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
        _write(panel, f"{seconds:.2f} s   frame {number}" + ("" if faces else "   no face"), _MARGIN, _LINE, _GREY)
        line = 2 * _LINE
        for face in faces:
            colour = _COLOURS[face["face"] % len(_COLOURS)]
            x, y, across, down = (round(face[name] * scale) for name in BOX)
            for point in np.round(np.reshape(face["landmarks"], (2, -1)).T * scale).astype(int).tolist():
                cv2.circle(shown, point, 1 + (across > 200), colour, cv2.FILLED, cv2.LINE_AA)
            cv2.rectangle(shown, (x, y), (x + across, y + down), colour, 1)
            _write(shown, str(face["face"]), x + 4, y + 18, colour)
            line = _list(panel, face, line + _LINE // 2, colour)
        return canvas


def _list(panel: Pixels, face: Row, line: int, colour: tuple[int, int, int]) -> int:
    """List a face's AUs from this height down, and return the height after them."""
    _write(panel, f"face {face['face']}   {face.get('emotion') or ''}", _MARGIN, line, colour)
    for au in face["aus"] + [BLINK] * bool(face[BLINKING]):
        line, level = line + _LINE, face[au_column(au)]
        letter = INTENSITIES[level - 1] if level and au != BLINK else ""
        _write(panel, f"{au}{letter}", _MARGIN, line, _WHITE)
        _write(panel, au_name(au), _MARGIN + 46, line, _WHITE)
        if intensity := face[f"{au_column(au)}_intensity"]:
            start = _PANEL - _MARGIN - _BAR
            cv2.rectangle(panel, (start, line - 10), (start + round(_BAR * intensity / 5), line), colour, cv2.FILLED)
    if face["hidden"]:
        line += _LINE
        _write(panel, f"hidden: {', '.join(face['hidden'])}", _MARGIN, line, _GREY)
    return line + _LINE


def _write(canvas: Pixels, text: str, x: int, y: int, colour: tuple[int, int, int]) -> None:
    cv2.putText(canvas, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA)

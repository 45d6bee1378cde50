"""The one reader of video: upright frames with square pixels and true times, the same wherever reading starts."""

import itertools
import math
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import IO

import av
import av.filter
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from emotionet_udf.imaging import planes
from emotionet_udf.imaging.containers import MAX_FRAME_PIXELS, open_container
from emotionet_udf.imaging.decoding import BadImage, TooLarge
from emotionet_udf.imaging.picture import Picture

MAX_SECONDS = 24 * 3600
MAX_FRAMES = 6_000_000

_UNORDERED = ("avi", "asf")  # these record when a frame is decoded, and not when it is shown
_BROADCAST = ("mpeg", "mpegts")  # their clocks start anew where two recordings are joined
_MOST_STEP_BACK, _MOST_BROADCAST_GAP = 1.0, 10.0  # seconds
_MOST_REORDERED = 17  # frames by which a codec may store one before or after its turn
_MOST_STRETCHED = 4  # no camera's pixels are further from square
_FIRST_RUN_UP = 0.25  # seconds before the wanted frame at which a seek first aims
_QUARTER_TURNS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}


@dataclass(frozen=True)
class Frame:
    """A decoded frame. Its colours are converted only when they are asked for."""

    seconds: float  # after the video's first frame
    _decoded: av.VideoFrame
    _aspect: float  # of one pixel
    _turns: int
    _converters: tuple[VideoReformatter, VideoReformatter] = field(repr=False)  # each is set up for one size

    @property
    def size(self) -> tuple[int, int]:
        """The width and height at which a player shows it."""
        width, height = round(self._decoded.width * self._aspect), self._decoded.height
        return (height, width) if self._turns % 2 else (width, height)

    def picture(self) -> Picture:
        width = self.size[self._turns % 2]
        try:
            rgb = self._converters[0].reformat(self._decoded, width, format="rgb24", threads=1).to_ndarray()
        except av.FFmpegError:
            raise BadImage(f"its colours ({self._decoded.format.name}) cannot be converted") from None
        return Picture.of(np.asarray(cv2.rotate(rgb, _QUARTER_TURNS[self._turns]) if self._turns else rgb, np.uint8))

    def for_views(self) -> Picture:
        """Return a picture that is good only for `view`, and for a few views costs far less than the whole."""
        is_plain = self._decoded.format.name in planes.FORMATS and self._aspect == 1
        is_plain &= self._decoded.planes[0].line_size > 0  # or its rows are stored from the bottom up
        return planes.PlanarPicture(self._decoded, self._turns, self._converters[1]) if is_plain else self.picture()


@dataclass(frozen=True)
class Outline:
    """What a pass over a file tells without decoding it."""

    width: int  # of the first frame
    height: int
    seconds: float
    frames: int  # an estimate: some files store each half of an interlaced frame by itself
    seekable: bool  # whether its clock runs on without a break, so that a time names one place
    cut_off: str | None  # a sentence, if it is much shorter than it claims


class Video:
    """A video in a seekable file, which the caller closes. One reading at a time. Everything raises `BadImage`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._converters, self._origin = file, (VideoReformatter(), VideoReformatter()), 0.0
        with self._opened() as (container, stream):
            first = next(self._decode(container, stream), None)
        if first is None:
            raise BadImage("damaged video: no frame of it can be decoded")
        self._origin, self._size = first.seconds, first.size

    def outline(self) -> Outline:
        """Read through the file, and refuse it if it is past a limit."""
        with self._opened() as (container, stream):
            shown, decoded = _Clock(container, stream), _Clock(container, stream)
            count, first, last = 0, math.inf, -math.inf
            for packet in _packets(container, stream):
                decoded.time(packet.dts)
                seconds = shown.time(packet.dts if shown.unordered else packet.pts)
                count, first, last = count + 1, min(first, seconds), max(last, seconds)
                if count > MAX_FRAMES or last - first > MAX_SECONDS:
                    raise TooLarge(f"over the limit of {MAX_SECONDS // 3600} hours or {MAX_FRAMES:,} frames")
            length, claimed = last - first + shown.step, _claimed_seconds(container, stream)
            is_short = length < 0.9 * claimed - 0.5
            cut_off = f"it ends after {length:.1f} of the {claimed:.1f} seconds that it claims" if is_short else None
            return Outline(*self._size, length, count, not (shown.broken or decoded.broken), cut_off)

    def frames(self, start: float = 0, end: float = math.inf) -> Generator[Frame, None, None]:
        """Yield the frames from `start` up to `end`, in seconds. A later start than 0 needs `Outline.seekable`."""
        run_up = _FIRST_RUN_UP
        while True:
            with self._opened() as (container, stream):
                seeks = start > run_up
                frames = self._decode(container, stream, self._origin + start - run_up if seeks else None)
                first = next(frames, None)
                # Some containers seek roughly. Decoding must start before the first frame that is wanted.
                if not seeks or (first and first.seconds < start):
                    for frame in _deinterlaced(itertools.chain([first] if first else [], frames)):
                        if frame.seconds >= end:
                            break
                        if frame.seconds >= start:
                            yield frame
                    return
            run_up *= 4

    @contextmanager
    def _opened(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        with open_container(self._file) as container:
            moving = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
            if not moving:
                raise BadImage("the file holds no video, only sound or data")
            stream = moving[0]
            if stream.codec_context is None:
                raise BadImage("the video is in an unknown codec")
            _check_frame(stream.codec_context.width, stream.codec_context.height)
            stream.codec_context.thread_count = 1
            stream.codec_context.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
            yield container, stream

    def _decode(self, container: InputContainer, stream: av.VideoStream, at: float | None = None) -> Iterator[Frame]:
        """Decode from the start, or from a key frame near a time on the file's own clock."""
        codec, clock = stream.codec_context, _Clock(container, stream)
        # A shape that the container states overrules the codec's, which may change midway.
        stated = stream.sample_aspect_ratio if stream.sample_aspect_ratio != codec.sample_aspect_ratio else None
        packets = _packets(container, stream)
        if at is not None:
            try:
                container.seek(int(at / clock.tick), stream=stream)
            except av.FFmpegError:
                return
            if container.format.name == "mpeg":
                # Only a block's first frame has a time stamp, and after a seek the end of the frame before takes it.
                packets = itertools.dropwhile(lambda packet: packet.pos is None, itertools.islice(packets, 2, None))
            packets = itertools.dropwhile(lambda packet: not packet.is_keyframe, packets)
        for packet in itertools.chain(packets, [None]):
            try:
                frames = codec.decode(packet)
            except av.FFmpegError:
                continue  # damage costs the frames that it touches
            for frame in frames:
                aspect = float(stated or codec.sample_aspect_ratio or 1)
                aspect = aspect if 1 / _MOST_STRETCHED <= aspect <= _MOST_STRETCHED else 1
                _check_frame(round(frame.width * aspect), frame.height)
                seconds = round(clock.time(frame.dts if clock.unordered else frame.pts, True) - self._origin, 6)
                yield Frame(seconds + 0.0, frame, aspect, round(frame.rotation / 90) % 4, self._converters)


class _Clock:
    """Turns a stream's time stamps into seconds that run on where the stamps are missing or start anew."""

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self.tick, self.step = float(stream.time_base or 1), 1 / float(stream.guessed_rate or 25)
        self.unordered, self.broken = container.format.name in _UNORDERED, False
        self._most_gap = _MOST_BROADCAST_GAP if container.format.name in _BROADCAST else math.inf
        self._last: float | None = None
        self._shift = 0.0

    def time(self, stamp: int | None, rising: bool = False) -> float:
        expected = 0.0 if self._last is None else self._last + self.step
        if stamp is None:
            self._last = None if self._last is None and not rising else expected
            return expected
        seconds = stamp * self.tick + self._shift
        if self._last is not None:
            if not -max(_MOST_STEP_BACK, _MOST_REORDERED * self.step) < seconds - self._last < self._most_gap:
                self._shift, seconds, self.broken = self._shift + expected - seconds, expected, True
            seconds = max(seconds, self._last) if rising else seconds
        self._last = seconds
        return seconds


def _packets(container: InputContainer, stream: av.VideoStream) -> Iterator["av.Packet[av.VideoStream]"]:
    with suppress(av.FFmpegError):  # a file that is cut off or damaged ends there
        yield from (packet for packet in container.demux(stream) if packet.size)


def _check_frame(width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise TooLarge(f"{width} x {height} is over the limit of {MAX_FRAME_PIXELS // 10**6} megapixels a frame")


def _claimed_seconds(container: InputContainer, stream: av.VideoStream) -> float:
    if container.format.name in _BROADCAST or container.duration_estimation_method != "stream":
        return 0
    return float(stream.duration * stream.time_base) if stream.duration else (container.duration or 0) / av.time_base


def _deinterlaced(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Give each interlaced frame the moment of its first field alone, so that what moves is not combed."""

    def kind(frame: Frame) -> tuple[int, int, str] | None:
        decoded = frame._decoded
        is_combed = decoded.interlaced_frame and min(decoded.width, decoded.height) >= 16
        return (decoded.width, decoded.height, decoded.format.name) if is_combed else None

    for shape, alike in itertools.groupby(frames, kind):
        if shape is None:
            yield from alike
            continue
        graph, waiting = av.filter.Graph(), deque[Frame]()
        graph.threads = 1
        source = graph.add("buffer", f"video_size={shape[0]}x{shape[1]}:pix_fmt={shape[2]}:time_base=1/1000")
        graph.link_nodes(source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")).configure()
        for frame in itertools.chain(alike, [None]):
            waiting.extend([frame] if frame else [])
            graph.vpush(frame._decoded if frame else None)
            with suppress(av.BlockingIOError, av.EOFError):  # it needs the next frame, or has given its last
                while True:
                    whole = graph.vpull()
                    yield replace(waiting.popleft(), _decoded=whole)

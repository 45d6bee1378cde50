"""Measures a video in blocks of ten seconds.

Tracking starts afresh in each block, so a block's measures are the same whoever reads it and wherever they began.
That is why a video can be cut into stretches of any whole number of blocks.
"""

import io
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from emotionet_schemas.errors import UserError
from emotionet_udf.faces.face import Crop
from emotionet_udf.imaging.video import Frame, Video
from emotionet_udf.photos import Coder
from emotionet_udf.recognition.model import Model
from emotionet_udf.recognition.scores import score
from emotionet_udf.video import landmarks, tracking

Arrays = dict[str, NDArray[Any]]

BLOCK_SECONDS = 10
_ROUNDING = 0.001  # seconds; some containers keep no finer times
_FACES_AT_ONCE = 30
_READ_AHEAD = 8
_PARTS = ("frames", "faces", "scores")
_LEAST_FPS, _MOST_FPS = 1 / BLOCK_SECONDS, 1000


@dataclass(frozen=True)
class Block:
    decoded: int  # frames, with those that were thinned out
    frames: Arrays  # for each frame that was kept: `frame`, counted from the block's start, `seconds` and `size`
    faces: Arrays  # for each face in each of them: `at`, its frame's place in `frames`, and its measures
    scores: Arrays  # what the model says of each of those faces
    first: int = 0  # the `at` of its first frame


def measure(
    video: Video,
    coder: Coder,
    fps: float | None = None,
    first: int = 0,
    stop: float = math.inf,
    crops: bool = False,
    threaded: bool = False,
) -> Iterator[Block]:
    """Yield the blocks from number `first` up to `stop`, less any without a frame. Raises `BadImage`.

    `crops` keeps each face's crop, and `threaded` decodes on a second core.
    """
    decoded = video.frames(first * BLOCK_SECONDS - _ROUNDING, stop * BLOCK_SECONDS - _ROUNDING)
    frames = _read_ahead(decoded) if threaded else decoded
    for _, own in itertools.groupby(frames, lambda frame: (frame.seconds + _ROUNDING) // BLOCK_SECONDS):
        yield _block(own, coder, fps, crops)


def checked_fps(fps: float | None) -> float | None:
    """Return a user's rate of frames to code, or None for every frame, which 0 means too."""
    if fps and not _LEAST_FPS <= fps <= _MOST_FPS:
        raise UserError(f"fps must be from {_LEAST_FPS:g} to {_MOST_FPS}, or 0 for every frame, not {fps:g}")
    return fps or None


def scores_of(model: Model, crops: Sequence[Crop], emotions: bool = True) -> Arrays:
    """Return the fields of `Scores`, with `margins`, by which the log odds pass their `thresholds`, in their place."""
    scores = dict(vars(score(model, crops)))
    scores["margins"] = scores["log_odds"] - scores.pop("thresholds")
    scores["looks"] = scores["looks"] * emotions  # blocks are stored for a while
    return {name: values.astype(np.float32) for name, values in scores.items()}


def write_blocks(file: IO[bytes] | io.BufferedIOBase, blocks: Iterable[Block]) -> None:
    """Write blocks as arrays one after another, each block's after a list of their names. An empty list ends them."""
    for block in blocks:
        parts = {"block": {"decoded": np.array(block.decoded)}} | {p: getattr(block, p) for p in _PARTS}
        arrays = {(part, name): values for part, named in parts.items() for name, values in named.items()}
        for values in (np.array(list(arrays)), *arrays.values()):
            np.lib.format.write_array(file, values, allow_pickle=False)
    np.lib.format.write_array(file, np.empty(0))


def read_blocks(file: IO[bytes] | io.BufferedIOBase) -> Iterator[Block]:
    file.seek(0)
    while names := np.lib.format.read_array(file).tolist():
        parts: dict[str, Arrays] = {part: {} for part in ("block", *_PARTS)}
        for part, name in names:
            parts[part][name] = np.lib.format.read_array(file)
        yield Block(int(parts["block"]["decoded"]), parts["frames"], parts["faces"], parts["scores"])


def joined(parts: Iterable[Arrays]) -> Arrays:
    """Put arrays of the same names end to end. A part may have none."""
    full = [part for part in parts if part]
    return {name: np.concatenate([part[name] for part in full]) for name in (full[0] if full else ())}


def taken(arrays: Arrays, rows: NDArray[Any] | slice) -> Arrays:
    return {name: values[rows] for name, values in arrays.items()}


def _block(frames: Iterable[Frame], coder: Coder, fps: float | None, crops: bool) -> Block:
    kept: list[tuple[int, float, tuple[int, int]]] = []
    numbers = itertools.count()

    def thinned() -> Iterator[Frame]:
        last = None
        for frame, number in zip(frames, numbers, strict=False):
            slot = int((frame.seconds + _ROUNDING) % BLOCK_SECONDS * fps) if fps else number
            if slot != last:
                kept.append((number, frame.seconds, frame.size))
                yield frame
            last = slot

    found = enumerate(itertools.chain.from_iterable(tracking.follow(thinned(), coder.detector)))
    seen = ((at, number, followed) for at, faces in found for number, followed in faces.items())
    measures, scores = [], []
    while some := list(itertools.islice(seen, _FACES_AT_ONCE)):
        measures.append(_measures(some, crops))
        scores.append(scores_of(coder.model, [followed.face.crop for *_, followed in some], coder.emotions))
    times = dict(zip(("frame", "seconds", "size"), map(np.array, zip(*kept, strict=True)), strict=True))
    return Block(next(numbers), times, joined(measures), joined(scores))


def _measures(seen: list[tuple[int, int, tracking.Followed]], crops: bool) -> Arrays:
    places, numbers, followed = zip(*seen, strict=True)
    faces = [each.face for each in followed]
    meshes = np.stack([face.crop.landmarks for face in faces])
    measures = {
        "at": np.array(places),
        "number": np.array(numbers),
        "view": np.array([(each.view.x, each.view.y, each.view.side) for each in followed], np.float32),
        "box": np.array([(face.x, face.y, face.width, face.height) for face in faces], np.int32),
        "pose": np.array([(face.yaw, face.pitch, face.roll) for face in faces], np.float32),
        "mesh_score": np.array([face.mesh_score for face in faces], np.float32),
        "landmarks": landmarks.in_picture(meshes, np.stack([face.to_image for face in faces])),
        "eye_opening": landmarks.eye_opening(meshes),
    }
    # NumPy drops the zeros at the end of bytes. A crop ends with its JPEG's last marker instead.
    return measures | ({"crop": np.array([face.crop.to_bytes() for face in faces])} if crops else {})


def _read_ahead(frames: Iterator[Frame]) -> Iterator[Frame]:
    def some() -> list[Frame]:
        return list(itertools.islice(frames, _READ_AHEAD))

    with ThreadPoolExecutor(1) as decoder:
        coming = decoder.submit(some)
        while ready := coming.result():
            coming = decoder.submit(some)
            yield from ready

"""Reads a video's frames, and follows each face by its place alone. Nothing here tells who a face is."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from emotionet_schemas.errors import UserError
from emotionet_udf.faces import detection, mesh
from emotionet_udf.faces.face import CROP_SIZE, Face
from emotionet_udf.imaging.picture import Picture, Region
from emotionet_udf.imaging.stderr import stderr_to

SUFFIXES = (".3gp", ".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".webm", ".wmv")

_SEARCH_EVERY = 12  # frames; a face that a search finds is followed back to the frame where it appeared
_REMEMBERED = 30  # frames for which a lost face's number is kept for its place
_MOST_DRIFT = 0.03  # of the view; a face that has moved further is meshed again, in a view centred on it
_LEAST_LIKENESS = 0.85  # the correlation of two views in a row; below it, the frame is searched afresh
_SAME_PLACE = 0.25  # of the view


@dataclass(frozen=True)
class Frame:
    number: int
    seconds: float
    picture: Picture
    faces: dict[int, Face]  # by track


class Video:
    """A video file. `length` is the number of frames that it claims to have, or 0."""

    def __init__(self, path: Path) -> None:
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
        # By descriptor, so that FFmpeg takes no name for a pattern or an address.
        self._file = path.open("rb")
        with stderr_to(os.devnull):
            self._capture = cv2.VideoCapture(f"/dev/fd/{self._file.fileno()}", cv2.CAP_FFMPEG)
        if not self._capture.isOpened():
            self._file.close()
            raise UserError(f"{path} is not a video that can be read: it is damaged, or in an unknown format")
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self.length = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))
        self._numbers = itertools.count()

    def frames(self, detector: str) -> Iterator[Frame]:
        """Yield every frame with its faces."""
        tracker = _Tracker(detector)
        # The next stretch is decoded while this one is meshed.
        with self._file, ThreadPoolExecutor(1) as decoder:
            coming = decoder.submit(self._stretch)
            while frames := coming.result():
                coming = decoder.submit(self._stretch)
                tracker.fill(frames)
                yield from frames

    def _stretch(self) -> list[Frame]:
        frames: list[Frame] = []
        while len(frames) < _SEARCH_EVERY and (bgr := self._capture.read()[1]) is not None:
            picture = Picture.of(np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, dst=bgr)))
            frames.append(Frame(next(self._numbers), self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, picture, {}))
        return frames


class _Tracker:
    def __init__(self, detector: str) -> None:
        self._detector = detector
        self._last_seen: dict[int, tuple[int, Region]] = {}  # by track: the frame's number, and the view
        self._faces: dict[int, Face] = {}  # of the latest frame
        self._tracks = itertools.count()

    def fill(self, frames: list[Frame]) -> None:
        """Give each frame of the next stretch its faces."""
        for at, frame in enumerate(frames):
            for track, face in self._faces.items():
                _follow(track, face, frame)
            if len(frame.faces) < len(self._faces) or frame.number == 0 or frame is frames[-1]:
                for track in self._search(frame):
                    for later, earlier in itertools.pairwise(frames[at::-1]):
                        if track in earlier.faces or not _follow(track, later.faces[track], earlier):
                            break
            self._faces = frame.faces
            seen = self._last_seen | {track: (frame.number, _view(face)) for track, face in frame.faces.items()}
            self._last_seen = {track: last for track, last in seen.items() if frame.number - last[0] < _REMEMBERED}

    def _search(self, frame: Frame) -> Iterator[int]:
        """Add the faces that are not followed yet, and yield their tracks."""
        for face in detection.find_faces(frame.picture, self._detector):
            if not _is_taken(view := _view(face), frame.faces.values()):
                lost = (t for t, (_, old) in self._last_seen.items() if t not in frame.faces and _near(view, old))
                track = next(itertools.chain(lost, self._tracks))
                frame.faces[track] = face
                yield track


def _follow(track: int, face: Face, frame: Frame) -> bool:
    """Look in a frame for a face of the frame beside it, and tell whether it is there."""
    fit = mesh.fit(frame.picture, view := _view(face))
    centred = fit.next_region()
    if not _near(view, centred, _MOST_DRIFT) or abs(centred.side / view.side - 1) > _MOST_DRIFT:
        fit = mesh.fit(frame.picture, centred)
    found = detection.face_of(frame.picture, fit, face.detector_score, face.viola_jones)
    gone = fit.score < 0.5 or min(found.width, found.height) <= detection.LEAST_FACE / 2
    if gone or _is_cut(face, found) or _is_taken(fit.region, frame.faces.values()):
        return False
    frame.faces[track] = found
    return True


def _view(face: Face) -> Region:
    """Return the view that is centred on a face's landmarks."""
    (cos, _, _), (sin, _, _) = face.to_image.tolist()
    x, y = (face.to_image @ [CROP_SIZE / 2, CROP_SIZE / 2, 1]).tolist()
    shown = Region(x, y, CROP_SIZE * math.hypot(cos, sin), math.atan2(sin, cos))
    return mesh.Fit(shown, np.empty(0, np.uint8), face.crop.landmarks, [], 0).next_region()


def _near(one: Region, other: Region, share: float = _SAME_PLACE) -> bool:
    return math.hypot(one.x - other.x, one.y - other.y) < share * max(one.side, other.side)


def _is_cut(before: Face, after: Face) -> bool:
    """Tell whether the view has changed at a stroke, after which the mesh would cling to whatever is there."""
    small = (cv2.resize(face.crop.grey(), (16, 16), interpolation=cv2.INTER_AREA) for face in (before, after))
    return bool(cv2.matchTemplate(next(small), next(small), cv2.TM_CCOEFF_NORMED).item() < _LEAST_LIKENESS)


def _is_taken(view: Region, faces: Iterable[Face]) -> bool:
    return any(_near(view, _view(face)) for face in faces)

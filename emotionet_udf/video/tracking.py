"""Follows each face from frame to frame by its place alone. Nothing here tells who a face is."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from emotionet_udf.faces import alignment, detection, mesh
from emotionet_udf.faces.face import CROP_SIZE, Face
from emotionet_udf.imaging.picture import Floats, Picture, Pixels, Region
from emotionet_udf.imaging.video import Frame

# A face that a search finds is followed back to where it appeared, so the frames between two searches are held.
_SEARCH_SECONDS, _MOST_HELD = 0.5, 30
_LEAST_LIKENESS = 0.85  # the correlation of two views in a row; below it, the frame is searched afresh
_SAME_PLACE = 0.25  # of the view


@dataclass(frozen=True)
class Followed:
    face: Face
    view: Region  # centred on its landmarks
    glimpse: Pixels  # that view, tiny and grey


Faces = dict[int, Followed]  # by a number that a face keeps until it is lost, and that is never used again


def follow(frames: Iterable[Frame], detector: str) -> Iterator[list[Faces]]:
    """Yield the faces of each frame, for a few frames at a time."""
    numbers = itertools.count()
    before: Faces | None = None
    for held in _between_searches(frames):
        found: list[Faces] = []
        for at, frame in enumerate(held):
            picture = frame.picture()
            faces: Faces = {}
            found.append(faces)
            for number, followed in (before or {}).items():
                _step(number, followed, picture, faces)
            if before is None or len(faces) < len(before) or frame is held[-1]:
                new = {next(numbers): followed for followed in _search(picture, detector, faces)}
                faces |= new
                for back in reversed(range(at)):
                    if not new:
                        break
                    earlier = held[back].picture()
                    new = {n: found[back][n] for n, later in new.items() if _step(n, later, earlier, found[back])}
            before = faces
        yield found


def near(one: Region, other: Region, share: float = _SAME_PLACE) -> bool:
    return math.hypot(one.x - other.x, one.y - other.y) < share * max(one.side, other.side)


def _between_searches(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    held: list[Frame] = []
    for frame in frames:
        if held and (len(held) == _MOST_HELD or frame.seconds - held[0].seconds > 0.99 * _SEARCH_SECONDS):
            yield held
            held = []
        held.append(frame)
    if held:
        yield held


def _search(picture: Picture, detector: str, known: Faces) -> Iterator[Followed]:
    """Yield the faces that are not followed yet."""
    for face in detection.find_faces(picture, detector, [followed.face for followed in known.values()]):
        if not _is_taken(view := _centred(Region.shown_by(face.to_image, CROP_SIZE), face.crop.landmarks), known):
            yield Followed(face, view, _glimpse(face.crop.rgb(), face.crop.landmarks))


def _step(number: int, beside: Followed, picture: Picture, faces: Faces) -> bool:
    """Add to `faces` a face of the frame beside theirs, and tell whether it was there."""
    fit = alignment.settle(picture, beside.view)
    if fit is None:
        return False
    view, glimpse = fit.next_region(), _glimpse(fit.rgb, fit.landmarks)
    # After a cut the mesh would cling to whatever is in the face's place.
    is_cut = cv2.matchTemplate(glimpse, beside.glimpse, cv2.TM_CCOEFF_NORMED).item() < _LEAST_LIKENESS
    if is_cut or _is_taken(view, faces):
        return False
    face = detection.face_of(picture, fit, beside.face.detector_score, beside.face.viola_jones)
    if min(face.width, face.height) <= detection.LEAST_FACE / 2:
        return False
    faces[number] = Followed(face, view, glimpse)
    return True


def _centred(shown: Region, landmarks: Floats) -> Region:
    return mesh.Fit(shown, np.empty(0, np.uint8), landmarks, [], 0).next_region()


def _glimpse(rgb: Pixels, landmarks: Floats) -> Pixels:
    view = _centred(Region(CROP_SIZE / 2, CROP_SIZE / 2, CROP_SIZE), landmarks)
    return Picture.of(np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))).view(view, 16)


def _is_taken(view: Region, faces: Faces) -> bool:
    return any(near(view, other.view) for other in faces.values())

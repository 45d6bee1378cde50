"""Follows each face from frame to frame by its place alone. Nothing here tells who a face is."""

import cmath
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from emotionet_udf.faces import alignment, detection, mesh
from emotionet_udf.faces.face import CROP_SIZE, Face
from emotionet_udf.imaging.picture import Picture, Pixels, Region
from emotionet_udf.imaging.video import Frame

# A face that a search finds is followed back to where it appeared, so the frames between two searches are held.
_SEARCH_SECONDS, _MOST_HELD = 0.5, 30
_LEAST_LIKENESS = 0.85  # the correlation of two views in a row; below it, the frame is searched afresh
_SMALL = 16  # pixels a side of the views that are correlated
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
            picture = frame.for_views()
            faces: Faces = {}
            found.append(faces)
            for number, followed in (before or {}).items():
                _step(number, followed, picture, faces)
            if before is None or len(faces) < len(before) or frame is held[-1]:
                new = {next(numbers): followed for followed in _search(frame.picture(), detector, faces)}
                faces |= new
                for back in reversed(range(at)):
                    if not new:
                        break
                    earlier = held[back].for_views()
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
        fit = mesh.Fit(Region.shown_by(face.to_image, CROP_SIZE), face.crop.rgb(), face.crop.landmarks, [], 0)
        if not _is_taken(fit.next_region(), known):
            yield Followed(face, fit.next_region(), _glimpse(fit))


def _step(number: int, beside: Followed, picture: Picture, faces: Faces) -> bool:
    """Add to `faces` a face of the frame beside theirs, and tell whether it was there."""
    fit = alignment.settle(picture, beside.view)
    if fit is None:
        return False
    view, glimpse = fit.next_region(), _glimpse(fit)
    # After a cut the mesh would cling to whatever is in the face's place.
    is_cut = cv2.matchTemplate(glimpse, beside.glimpse, cv2.TM_CCOEFF_NORMED).item() < _LEAST_LIKENESS
    if is_cut or _is_taken(view, faces):
        return False
    face = detection.face_of(picture, fit, beside.face.detector_score, beside.face.viola_jones)
    if min(face.width, face.height) <= detection.LEAST_FACE / 2:
        return False
    faces[number] = Followed(face, view, glimpse)
    return True


def _glimpse(fit: mesh.Fit) -> Pixels:
    """Return the view that is centred on the landmarks, from the pixels of the view that was meshed."""
    shown, centred = fit.region, fit.next_region()
    small = cv2.resize(fit.rgb[::2, ::2, 1], (_SMALL, _SMALL), interpolation=cv2.INTER_AREA)
    at = complex(centred.x - shown.x, centred.y - shown.y) / cmath.rect(shown.side / _SMALL, shown.angle)
    view = Region(
        _SMALL / 2 + at.real, _SMALL / 2 + at.imag, _SMALL * centred.side / shown.side, centred.angle - shown.angle
    )
    return Picture.of(np.asarray(small)).view(view, _SMALL)


def _is_taken(view: Region, faces: Faces) -> bool:
    return any(near(view, other.view) for other in faces.values())

"""Decides on the pixels whether one image is a copy of another: the same scene, and every face unchanged."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from emotionet_udf.copies.face_change import LEAST_SEEN, unchanged
from emotionet_udf.copies.registration import BLUR, Grid, Layer, Matrix, align, determinant, inverse, square
from emotionet_udf.copies.scenes import Scene, fine_map, overlay
from emotionet_udf.faces.face import Crop
from emotionet_udf.imaging.picture import Region

_FACE_GRID = 64
_SAME_PLACE = 0.2  # of a face's frame
_LONE_LIMIT = 4.0  # for a whole face, on the thumbnail
_AMPLE_FACE = 64  # pixels
_FAR_SMALLER = 0.55  # short of about double size, a copy adds only tiny faces, which are not worth doubling the rest


@dataclass(frozen=True)
class Evidence(Scene):
    """What the lake keeps of an image. A crop is fetched only once the scenes match."""

    crop: Callable[[int], Crop]


def compare(kept: Evidence, copy: Evidence) -> str | None:
    """Return words for how `copy` repeats `kept`, or None if it does not."""
    if (to_copy := fine_map(kept, copy)) is None:
        return None
    pairs = _pairs(kept.thumbnail.frames, copy.thumbnail.frames, to_copy)
    if not pairs or not all(_same_face(kept, i, copy, j, to_copy) for i, j in pairs):
        return None
    if not _lone_faces_agree(kept, copy, pairs, to_copy):
        return None
    return "near copy, mirrored" if determinant(to_copy) < 0 else "near copy"


def _pairs(ours: list[Region], theirs: list[Region], to_copy: Matrix) -> list[tuple[int, int]]:
    """Return the numbers of the faces that both images have at one place."""
    places = [(to_copy @ (frame.x, frame.y, 1))[:2].tolist() for frame in ours]
    pairs = []
    for j, frame in enumerate(theirs):
        distance, i = min((math.dist(place, (frame.x, frame.y)), i) for i, place in enumerate(places))
        if distance < _SAME_PLACE * frame.side:
            pairs.append((i, j))
    return pairs


def _same_face(kept: Evidence, i: int, copy: Evidence, j: int, to_copy: Matrix) -> bool:
    frame, crop, to_image = kept.thumbnail.frames[i], kept.crop(i), square(kept.thumbnail.to_image[i])
    grid = Grid(square(frame.to_image(_FACE_GRID)), (_FACE_GRID, _FACE_GRID))
    start = grid.through(to_copy)
    blur = max(BLUR, 0.9 * _FACE_GRID / min(frame.side, copy.thumbnail.frames[j].side))
    fixed = Layer(crop.grey(), inverse(to_image)).softened(grid, blur).sample(grid)
    fixed[np.isnan(kept.layer.sample(grid) + copy.layer.sample(start))] = np.nan  # a crop makes up what lies beyond
    moving = Layer(copy.crop(j).grey(), inverse(square(copy.thumbnail.to_image[j]))).softened(start, blur)
    to_grid = (inverse(grid.to_image) @ to_image)[:2]
    landmarks = (crop.landmarks[:, :2] @ to_grid[:, :2].T + to_grid[:, 2]).astype(np.float32)
    return unchanged(fixed, align(fixed, moving, start, steps=6)[1], landmarks)


def _lone_faces_agree(kept: Evidence, copy: Evidence, pairs: list[tuple[int, int]], to_copy: Matrix) -> bool:
    """Check the faces that were found in only one image, as happens with a face at the detector's threshold.

    The other image must show the same pixels there. The copy may have lost a face to a crop or a watermark; the kept
    image may not, nor may it show the face far smaller and too small to be found.
    """
    ours = [frame for i, frame in enumerate(kept.thumbnail.frames) if all(i != pair[0] for pair in pairs)]
    theirs = [frame for j, frame in enumerate(copy.thumbnail.frames) if all(j != pair[1] for pair in pairs)]
    if not ours and not theirs:
        return True
    shrink = 1 / math.sqrt(abs(determinant(to_copy)))
    if any(shrink * frame.side < min(_FAR_SMALLER * frame.side, _AMPLE_FACE) for frame in theirs):
        return False
    grid = kept.grid(max(kept.thumbnail.grey.shape))
    difference = Layer(overlay(kept, copy, to_copy, grid, steps=3)[2], inverse(grid.to_image))

    def agrees(frame: Region, to_kept: Matrix, may_be_lost: bool) -> bool:
        middle = square(Region(frame.x, frame.y, frame.side / 2, frame.angle).to_image(16))
        face = difference.sample(Grid(to_kept @ middle, (16, 16)))
        seen = face[~np.isnan(face)]
        if seen.size < LEAST_SEEN * face.size:
            return may_be_lost
        lighter, darker = (math.sqrt(np.mean(side.clip(0) ** 2)) for side in (seen, -seen))
        return math.hypot(lighter, darker) <= _LONE_LIMIT or (may_be_lost and min(lighter, darker) <= _LONE_LIMIT / 4)

    return all(agrees(frame, np.eye(3), may_be_lost=True) for frame in ours) and all(
        agrees(frame, inverse(to_copy), may_be_lost=False) for frame in theirs
    )

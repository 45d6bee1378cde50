"""Decides on the pixels whether one image is a copy of another: the same scene, and every face unchanged."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from emotionet_udf.copies.face_change import LEAST_SEEN, unchanged
from emotionet_udf.copies.registration import (
    BLUR,
    Grid,
    Layer,
    Matrix,
    align,
    determinant,
    inverse,
    median,
    scaling,
    square,
)
from emotionet_udf.copies.thumbnail import Thumbnail
from emotionet_udf.faces.face import Crop
from emotionet_udf.imaging.picture import Floats, Region

_ROUGH, _FINE = 32, 64  # the sizes at which scenes are compared

# Differences are in grey levels.
_SCENE_NOISE = 4.0  # the most by which the median pixel may differ
_CHANGED, _MOST_CHANGED = 14.0, 0.33  # captions, borders and logos may change this share of the scene by this much
_EDGE = 2.5  # a pixel
_LEAST_OVERLAP = 0.5  # of the image that shows less
_SCALES = (1e-3, 1e3)

_FACE_GRID = 64
_SAME_PLACE = 0.2  # of a face's frame
_LONE_LIMIT = 4.0  # for a whole face, on the thumbnail
_AMPLE_FACE = 64  # pixels
_FAR_SMALLER = 0.55  # short of about double size, a copy adds only tiny faces, which are not worth doubling the rest

_ANCHORS = 2
_MIRROR = np.array([(-1.0, 0, 1), (0, 1, 0), (0, 0, 1)])  # of the unit square


@dataclass(frozen=True)
class Evidence:
    """What the lake keeps of an image. A crop is fetched only once the scenes match."""

    thumbnail: Thumbnail
    crop: Callable[[int], Crop]

    @cached_property
    def scene(self) -> Layer:
        small = self.thumbnail
        return Layer(small.grey, scaling(small.grey.shape[1] / small.width, small.grey.shape[0] / small.height))

    def grid(self, long_side: int) -> Grid:
        """Return a grid over the whole image."""
        width, height = self.thumbnail.width, self.thumbnail.height
        across, down = (max(4, round(long_side * side / max(width, height))) for side in (width, height))
        return Grid(scaling(width / across, height / down), (down, across))


def compare(kept: Evidence, copy: Evidence) -> str | None:
    """Return words for how `copy` repeats `kept`, or None if it does not."""
    rough = _same_scene(kept, copy, _first_guess(kept, copy), _ROUGH)
    if rough is None or (to_copy := _same_scene(kept, copy, rough, _FINE)) is None:
        return None
    pairs = _pairs(kept.thumbnail.frames, copy.thumbnail.frames, to_copy)
    if not pairs or not all(_same_face(kept, i, copy, j, to_copy) for i, j in pairs):
        return None
    if not _lone_faces_agree(kept, copy, pairs, to_copy):
        return None
    return "near copy, mirrored" if determinant(to_copy) < 0 else "near copy"


def _first_guess(kept: Evidence, copy: Evidence) -> Matrix:
    """Return the best map from `kept` to `copy` among those that lay edge on edge, or face on face."""
    ours, theirs = kept.thumbnail, copy.thumbnail
    anchors = sorted(theirs.frames, key=lambda frame: -frame.side)[:_ANCHORS]
    matches = [(scaling(ours.width, ours.height), scaling(theirs.width, theirs.height))]
    matches += [(square(frame.to_image(1)), square(anchor.to_image(1))) for anchor in anchors for frame in ours.frames]
    grid = kept.grid(_ROUGH)
    fixed, moving = kept.scene.softened(grid).sample(grid), copy.scene.softened(copy.grid(_ROUGH))

    def misfit(to_copy: Matrix) -> float:
        difference = moving.sample(grid.through(to_copy)) - fixed
        difference = difference[~np.isnan(difference)]
        if len(difference) < 16:
            return math.inf
        return float(np.minimum(np.abs(difference - median(difference)), 2 * _CHANGED).mean())

    return min((to @ flip @ inverse(start) for start, to in matches for flip in (np.eye(3), _MIRROR)), key=misfit)


def _overlay(kept: Evidence, copy: Evidence, to_copy: Matrix, grid: Grid, steps: int) -> tuple[Matrix, Floats, Floats]:
    """Return a closer map, the kept scene on the grid, and how the copy's differs from it."""
    # Where one image is a detail of the other, the wider one's thumbnail is the coarser.
    step = math.sqrt(abs(determinant(copy.scene.from_image @ to_copy @ grid.to_image)))
    blur, start = BLUR * max(1, 1 / step), grid.through(to_copy)
    fixed = kept.scene.softened(grid, blur).sample(grid)
    moved, difference = align(fixed, copy.scene.softened(start, blur), start, steps)
    return moved.to_image @ inverse(grid.to_image), fixed, difference


def _same_scene(kept: Evidence, copy: Evidence, to_copy: Matrix, long_side: int) -> Matrix | None:
    """Return a closer map, or None if the scenes differ at this size."""
    to_copy, fixed, difference = _overlay(kept, copy, to_copy, kept.grid(long_side), steps=6)
    shared, growth = np.abs(difference[~np.isnan(difference)]), abs(determinant(to_copy))
    ours, theirs = kept.thumbnail, copy.thumbnail
    overlap = shared.size / difference.size * max(1, growth * ours.width * ours.height / theirs.width / theirs.height)
    if overlap < _LEAST_OVERLAP or not _SCALES[0] < math.sqrt(growth) < _SCALES[1]:
        return None
    if median(shared) > _SCENE_NOISE or (shared > _CHANGED).mean() > _MOST_CHANGED:
        return None
    # A plain backdrop agrees with any other. A caption adds edges to one image, but leaves the other's in place.
    if long_side == _FINE and not (_edges_stay(fixed, difference) or _edges_stay(fixed + difference, difference)):
        return None
    return to_copy


def _edges_stay(scene: Floats, difference: Floats) -> bool:
    slope = np.hypot(cv2.Sobel(scene, -1, 1, 0), cv2.Sobel(scene, -1, 0, 1)) / 8
    at_edges = np.abs(difference[slope > _EDGE])
    return bool((at_edges > 2 * _EDGE).sum() <= _MOST_CHANGED * (at_edges >= 0).sum())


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
    fixed[np.isnan(kept.scene.sample(grid) + copy.scene.sample(start))] = np.nan  # a crop makes up what lies beyond
    moving = Layer(copy.crop(j).grey(), inverse(square(copy.thumbnail.to_image[j]))).softened(start, blur)
    to_grid = (inverse(grid.to_image) @ to_image)[:2]
    landmarks = (crop.landmarks[:, :2] @ to_grid[:, :2].T + to_grid[:, 2]).astype(np.float32)
    return unchanged(fixed, align(fixed, moving, start, steps=4)[1], landmarks)


def _lone_faces_agree(kept: Evidence, copy: Evidence, pairs: list[tuple[int, int]], to_copy: Matrix) -> bool:
    """Check the faces that were found in only one image, as happens with a face at the detector's threshold.

    The other image must show the same pixels there. The copy may have cropped a face away; the kept image may not,
    nor may it show the face far smaller and too small to be found.
    """
    ours = [frame for i, frame in enumerate(kept.thumbnail.frames) if all(i != pair[0] for pair in pairs)]
    theirs = [frame for j, frame in enumerate(copy.thumbnail.frames) if all(j != pair[1] for pair in pairs)]
    if not ours and not theirs:
        return True
    shrink = 1 / math.sqrt(abs(determinant(to_copy)))
    if any(shrink * frame.side < min(_FAR_SMALLER * frame.side, _AMPLE_FACE) for frame in theirs):
        return False
    grid = kept.grid(max(kept.thumbnail.grey.shape))
    difference = Layer(_overlay(kept, copy, to_copy, grid, steps=3)[2], inverse(grid.to_image))

    def agrees(frame: Region, to_kept: Matrix, may_be_cut: bool) -> bool:
        middle = square(Region(frame.x, frame.y, frame.side / 2, frame.angle).to_image(16))
        face = difference.sample(Grid(to_kept @ middle, (16, 16)))
        seen = face[~np.isnan(face)]
        return may_be_cut if seen.size < LEAST_SEEN * face.size else bool(np.mean(seen**2) <= _LONE_LIMIT**2)

    return all(agrees(frame, np.eye(3), may_be_cut=True) for frame in ours) and all(
        agrees(frame, inverse(to_copy), may_be_cut=False) for frame in theirs
    )

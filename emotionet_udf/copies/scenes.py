"""Lays two thumbnails over each other, and tells whether they show one scene, or one a part of the other's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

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
from emotionet_udf.imaging.picture import Floats

_ROUGH, _FINE, _LEAST = 32, 64, 12  # the long sides of the grids on which scenes are compared

# Differences are in grey levels.
_SCENE_NOISE = 4.0  # the most by which the median pixel may differ
_CHANGED, _MOST_CHANGED = 14.0, 0.33  # captions, borders and logos may change this share of the scene by this much
_HOPELESS = 19.0  # the mean difference of a first guess, each pixel's capped at twice `_CHANGED`
_EDGE = 2.5  # a pixel
_LEAST_OVERLAP = 0.5  # of the image that shows less
_DETAIL = 0.4  # an image that shows less than this share of another is a detail of it
_LEAST_DETAIL = 3  # pixels of the wider thumbnail
_SCALES = (1e-3, 1e3)

_ANCHORS = 2
_MIRROR = np.array([(-1.0, 0, 1), (0, 1, 0), (0, 0, 1)])  # of the unit square


@dataclass(frozen=True)
class Scene:
    thumbnail: Thumbnail

    @cached_property
    def layer(self) -> Layer:
        small = self.thumbnail
        return Layer(small.grey, scaling(small.grey.shape[1] / small.width, small.grey.shape[0] / small.height))

    @cached_property
    def soft(self) -> Layer:
        """The layer, blurred for a rough grid over all of it."""
        return self.layer.softened(self.grid(_ROUGH))

    @cached_property
    def rough(self) -> Floats:
        return self.soft.sample(self.grid(_ROUGH))

    def grid(self, long_side: int, rim: float = 0) -> Grid:
        """Return a grid over the image, less a rim of so many of the grid's pixels."""
        width, height = self.thumbnail.width, self.thumbnail.height
        across, down = (max(4, round(long_side * side / max(width, height))) for side in (width, height))
        inset = np.array([(1, 0, rim), (0, 1, rim), (0, 0, 1)])
        return Grid(scaling(width / (across + 2 * rim), height / (down + 2 * rim)) @ inset, (down, across))


def rough_map(kept: Scene, copy: Scene) -> Matrix | None:
    """Return about where each point of `kept` is in `copy`, or None if they differ at a glance, as most pairs do."""
    misfit, to_copy = min(_guesses(kept, copy), key=lambda guess: guess[0])
    return _same_scene(kept, copy, to_copy, _ROUGH) if misfit < _HOPELESS else None


def fine_map(kept: Scene, copy: Scene) -> Matrix | None:
    """Return where each point of `kept` is in `copy`, or None if their scenes differ."""
    return None if (rough := rough_map(kept, copy)) is None else _same_scene(kept, copy, rough, _FINE)


def overlay(kept: Scene, copy: Scene, to_copy: Matrix, grid: Grid, steps: int) -> tuple[Matrix, Floats, Floats]:
    """Return a closer map, the kept scene on the grid, and how the copy's differs from it."""
    fixed, moving = _equally_sharp(kept, copy, to_copy, grid)
    moved, difference = align(fixed, moving, grid.through(to_copy), steps)
    return moved.to_image @ inverse(grid.to_image), fixed, difference


def _equally_sharp(kept: Scene, copy: Scene, to_copy: Matrix, grid: Grid) -> tuple[Floats, Layer]:
    # Where one image is a detail of the other, the wider one's thumbnail is the coarser.
    blur = BLUR * max(1, 1 / _step(copy, grid.through(to_copy)))
    return kept.layer.softened(grid, blur).sample(grid), copy.layer.softened(grid.through(to_copy), blur)


def _step(scene: Scene, grid: Grid) -> float:
    """Return how many of a thumbnail's pixels one of a grid's spans."""
    return math.sqrt(abs(determinant(scene.layer.from_image @ grid.to_image)))


def _share(one: Scene, other: Scene, to_other: Matrix) -> float:
    """Return the area that one image shows, over the area that the other does."""
    ours, theirs = one.thumbnail, other.thumbnail
    return abs(determinant(to_other)) * ours.width * ours.height / theirs.width / theirs.height


def _detail_grid(detail: Scene, wide: Scene, to_wide: Matrix, long_side: int) -> Grid:
    """Return a grid over a detail, little finer than the wide thumbnail. Its rim would blur into what lies beyond."""
    pixels = long_side * _step(wide, detail.grid(long_side).through(to_wide))
    return detail.grid(round(min(long_side, max(_LEAST, 1.5 * pixels))), rim=1.5)


def _guesses(kept: Scene, copy: Scene) -> Iterator[tuple[float, Matrix]]:
    """Yield the maps that lay edge on edge, or face on face, each after its misfit."""
    ours, theirs = kept.thumbnail, copy.thumbnail
    anchors = sorted(theirs.frames, key=lambda frame: -frame.side)[:_ANCHORS]
    matches = [(scaling(ours.width, ours.height), scaling(theirs.width, theirs.height))]
    matches += [(square(frame.to_image(1)), square(anchor.to_image(1))) for anchor in anchors for frame in ours.frames]
    whole = kept.grid(_ROUGH)
    for start, to in matches:
        maps = tried = [to @ inverse(start), to @ _MIRROR @ inverse(start)]
        grid, fixed, moving = whole, kept.rough, copy.soft
        if not _DETAIL < (share := _share(kept, copy, maps[0])) < 1 / _DETAIL:
            scenes, tried = ((kept, copy), maps) if share < 1 else ((copy, kept), [*map(inverse, maps)])
            grid = _detail_grid(*scenes, tried[0], _ROUGH)
            fixed, moving = _equally_sharp(*scenes, tried[0], grid)
        for to_copy, laid in zip(maps, tried, strict=True):
            yield _misfit(moving.sample(grid.through(laid)) - fixed), to_copy


def _misfit(difference: Floats) -> float:
    shared = difference[~np.isnan(difference)]
    if len(shared) < max(16, difference.size // 5):
        return math.inf
    return float(np.minimum(np.abs(shared - median(shared)), 2 * _CHANGED).sum()) / len(shared)


def _same_scene(kept: Scene, copy: Scene, to_copy: Matrix, long_side: int) -> Matrix | None:
    """Return a closer map, or None if the scenes differ at this size."""
    if (share := _share(kept, copy, to_copy)) * _DETAIL > 1:
        to_kept = _same_scene(copy, kept, inverse(to_copy), long_side)
        return None if to_kept is None else inverse(to_kept)
    grid = _detail_grid(kept, copy, to_copy, long_side) if share < _DETAIL else kept.grid(long_side)
    if max(grid.shape) * _step(copy, grid.through(to_copy)) < _LEAST_DETAIL:
        return None
    to_copy, fixed, difference = overlay(kept, copy, to_copy, grid, steps=6)
    shared = np.abs(difference[~np.isnan(difference)])
    overlap = shared.size / difference.size * max(1, _share(kept, copy, to_copy))
    if overlap < _LEAST_OVERLAP or not _SCALES[0] < math.sqrt(abs(determinant(to_copy))) < _SCALES[1]:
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

"""BlazeFace: proposes where faces are."""

import cmath
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from emotionet_udf.faces.model_files import FULL_RANGE, SHORT_RANGE
from emotionet_udf.imaging.picture import Picture, Pixels, Region
from emotionet_udf.inference.convnet import MOST_SIDE, ConvNet
from emotionet_udf.inference.layers import ModelFile

GRAIN = 32  # the full-range network takes any multiple of this a side, and its time goes with the area
_WIDE_TILE = 128, 192
_TILE_SIDES = range(2 * GRAIN, MOST_SIDE + 1, GRAIN)
_TILE_OVERLAP = 32
_BEST_FACE = 20
# The short-range network was trained at 128 pixels. At this size it finds as much, in half the time.
_CLOSE_UP_SIZE, _CLOSE_UP_MARGIN = 80, 1.2
_CLOSE_UP_TILE = _CLOSE_UP_SIZE, _CLOSE_UP_SIZE
_CLOSE_VIEW, _WIDE_VIEW = 1.7, 2.3  # what it is shown of one face, and of a place, in faces
_SAME_FACE_IOU = 0.3
_PROFILE = 1.0  # in distances from the eyes to the mouth; this much is a turn of about 60 degrees


@dataclass(frozen=True)
class Proposal:
    """A square from brows to chin, turned with the eyes."""

    region: Region
    score: float
    points: list[complex] | None = None  # x + iy of the right eye, the left, the nose, the mouth and the two ears

    @property
    def by_viola_jones(self) -> bool:
        return self.points is None

    @property
    def is_profile(self) -> bool:
        """Whether the nose lies far to one side of the ears."""
        if self.points is None:
            return False
        right_eye, left_eye, nose, mouth, right_ear, left_ear = self.points
        down, out = mouth - (right_eye + left_eye) / 2, nose - (right_ear + left_ear) / 2
        return abs((out * down.conjugate()).imag) > _PROFILE * abs(down) ** 2


def scan(picture: Picture, long_side: int, least_score: float) -> list[Proposal]:
    """Return the faces that the full-range network sees in the picture scaled to `long_side`."""
    step = max(picture.width, picture.height) / long_side
    (height, tops), (width, lefts) = _tiling(picture.height / step), _tiling(picture.width / step)
    return [
        proposal
        for top in tops
        for left in lefts
        for proposal in _look(_full_range(), picture, (height, width), left * step, top * step, step, least_score)
    ]


def look_at(picture: Picture, face: Region, least_score: float) -> list[Proposal]:
    """Return the faces in one tile around a place, at the scale that suits a face of its size."""
    step = face.side / _BEST_FACE
    left, top = face.x - _WIDE_TILE[1] / 2 * step, face.y - _WIDE_TILE[0] / 2 * step
    return _look(_full_range(), picture, _WIDE_TILE, left, top, step, least_score)


def scan_close_up(picture: Picture, least_score: float) -> list[Proposal]:
    """Return the faces that the short-range network sees. With a margin, it sees one that fills the frame."""
    side = _CLOSE_UP_MARGIN * max(picture.width, picture.height)
    left, top = (picture.width - side) / 2, (picture.height - side) / 2
    return _look(_short_range(), picture, _CLOSE_UP_TILE, left, top, side / _CLOSE_UP_SIZE, least_score)


def look_closely(picture: Picture, face: Region, least_score: float) -> Proposal | None:
    """Return what the short-range network makes of a face, seen upright. It places the features far better."""
    view = face.scaled(_CLOSE_VIEW)
    rgb = picture.view(view, _CLOSE_UP_SIZE, repeat_edge=False)
    seen = _detect(_short_range(), rgb, *view.placing(_CLOSE_UP_SIZE), least_score)
    return next((p for p in seen if math.hypot(p.region.x - face.x, p.region.y - face.y) < face.side / 2), None)


def look_around(picture: Picture, place: Region, least_score: float) -> list[Proposal]:
    """Return the faces of about this size that the short-range network sees at or near a place."""
    side = _WIDE_VIEW * place.side
    return _look(
        _short_range(),
        picture,
        _CLOSE_UP_TILE,
        place.x - side / 2,
        place.y - side / 2,
        side / _CLOSE_UP_SIZE,
        least_score,
    )


def _tiling(extent: float) -> tuple[int, list[float]]:
    """Return the side of the tiles that cover an extent at the least cost, and where each starts."""
    # A sliver of the edge is not worth another tile.
    counts = {side: max(1, math.ceil((extent - 4 - _TILE_OVERLAP) / (side - _TILE_OVERLAP))) for side in _TILE_SIDES}
    side, count = min(counts.items(), key=lambda pair: (math.prod(pair), pair[1]))
    return side, [(extent - side) * at / (count - 1) for at in range(count)] if count > 1 else [(extent - side) / 2]


@dataclass(frozen=True)
class _Detector:
    network: ConvNet  # for each grid of cells, it gives a plane of logits for each anchor, then 16 planes of offsets
    anchors: list[list[tuple[int, int]]]  # for each grid, the places within a cell that offsets are relative to


@cache
def _full_range() -> _Detector:
    layers = ModelFile(FULL_RANGE).layers((559, 573))
    return _Detector(ConvNet(layers, low=-1), [[(2, 2), (6, 2), (2, 6), (6, 6)]])


@cache
def _short_range() -> _Detector:
    layers = ModelFile(SHORT_RANGE).layers((160, 166, 163, 169))
    return _Detector(ConvNet(layers, low=-1), [[(4, 4)] * 2, [(8, 8)] * 6])


def _look(
    detector: _Detector,
    picture: Picture,
    tile: tuple[int, int],
    left: float,
    top: float,
    step: float,
    least_score: float,
) -> list[Proposal]:
    return _detect(detector, picture.window(left, top, step, tile), complex(left, top), step, least_score)


class _Box(NamedTuple):
    """What one anchor sees, in pixels of the view."""

    score: float
    centre: complex
    width: float
    height: float
    anchor: complex
    offsets: list[complex]  # of the centre, the size, and six points


def _detect(detector: _Detector, rgb: Pixels, corner: complex, step: complex, least_score: float) -> list[Proposal]:
    """Return the faces in a view, the likeliest first. `corner` and `step` are as in `Region.placing`."""
    boxes = sorted(_boxes(detector, rgb, least_score), key=lambda box: -box.score)
    proposals = []
    while boxes:
        same = boxes[:1]
        others: list[_Box] = []
        for box in boxes[1:]:
            (same if _overlap(box, same[0]) else others).append(box)
        total = sum(box.score for box in same)
        weights = [box.score / total for box in same]
        anchor = sum(weight * box.anchor for weight, box in zip(weights, same, strict=True))
        columns = zip(*(box.offsets for box in same), strict=True)
        centre, size, *offsets = (sum(map(operator.mul, weights, column)) for column in columns)
        centre, *points = (corner + step * (anchor + offset) for offset in (centre, *offsets))
        side, angle = abs(step) * max(size.real, size.imag), cmath.phase(points[1] - points[0])
        proposals.append(Proposal(Region(centre.real, centre.imag, side, angle), same[0].score, points))
        boxes = others
    return proposals


def _boxes(detector: _Detector, rgb: Pixels, least_score: float) -> Iterator[_Box]:
    outputs = detector.network(rgb)
    for logits, offsets, anchors in zip(outputs[::2], outputs[1::2], detector.anchors, strict=True):
        kinds, rows, columns = hits = (logits > math.log(least_score / (1 - least_score))).nonzero()
        if len(kinds):
            cell = len(rgb) // logits.shape[1]
            found = offsets.reshape(-1, 16, *logits.shape[1:])[kinds, :, rows, columns].view(np.complex64)
            values = *(index.tolist() for index in hits), logits[hits].tolist(), found.tolist()
            for kind, row, column, logit, some in zip(*values, strict=True):
                anchor = complex(*anchors[kind]) + cell * complex(column, row)
                yield _Box(1 / (1 + math.exp(-logit)), anchor + some[0], some[1].real, some[1].imag, anchor, some)


def _overlap(one: _Box, other: _Box) -> bool:
    """Tell whether two boxes have enough of their union in common to show one face."""
    apart = one.centre - other.centre
    across, down = (one.width + other.width) / 2 - abs(apart.real), (one.height + other.height) / 2 - abs(apart.imag)
    if across <= 0 or down <= 0:
        return False
    shared = min(across, one.width, other.width) * min(down, one.height, other.height)
    return shared > _SAME_FACE_IOU * (one.width * one.height + other.width * other.height - shared)

"""BlazeFace: proposes where faces are."""

import cmath
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from emotionet_udf.faces.litert import Network, model_file, with_scaled_enlargements, with_whole_vectors
from emotionet_udf.imaging.picture import Picture, Pixels, Region

GRAIN = 32  # the full-range network takes any multiple of this a side, and its time goes with the area
_WIDE_TILE = 128, 192
# Few shapes, as each needs an interpreter of about 10 MB.
_SHAPES = (256, 256), (192, 256), _WIDE_TILE, (128, 128), (96, 128), (96, 96), (64, 96), (64, 64)
_TILES = sorted({tile for shape in _SHAPES for tile in (shape, shape[::-1])}, reverse=True)
_TRAINED_SIZE = 192
_TILE_OVERLAP = 32
_BEST_FACE = 20
# The short-range network was trained at 128 pixels. At this size it finds as much, in half the time.
_CLOSE_UP_SIZE, _CLOSE_UP_MARGIN = 80, 1.2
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
    height, width = picture.height / step, picture.width / step
    tile = min(_TILES, key=lambda tile: math.prod(tile) * _count(height, tile[0]) * _count(width, tile[1]))
    return [
        proposal
        for top in _starts(height, tile[0])
        for left in _starts(width, tile[1])
        for proposal in _look(_full_range(*tile), picture, left * step, top * step, step, least_score)
    ]


def look_at(picture: Picture, face: Region, least_score: float) -> list[Proposal]:
    """Return the faces in one tile around a place, at the scale that suits a face of its size."""
    step = face.side / _BEST_FACE
    left, top = face.x - _WIDE_TILE[1] / 2 * step, face.y - _WIDE_TILE[0] / 2 * step
    return _look(_full_range(*_WIDE_TILE), picture, left, top, step, least_score)


def scan_close_up(picture: Picture, least_score: float) -> list[Proposal]:
    """Return the faces that the short-range network sees. With a margin, it sees one that fills the frame."""
    side = _CLOSE_UP_MARGIN * max(picture.width, picture.height)
    left, top = (picture.width - side) / 2, (picture.height - side) / 2
    return _look(_short_range(), picture, left, top, side / _CLOSE_UP_SIZE, least_score)


def look_closely(picture: Picture, face: Region, least_score: float) -> Proposal | None:
    """Return what the short-range network makes of a face, seen upright. It places the features far better."""
    view = face.scaled(_CLOSE_VIEW)
    rgb = picture.view(view, _CLOSE_UP_SIZE, repeat_edge=False)
    seen = _detect(_short_range(), rgb, *view.placing(_CLOSE_UP_SIZE), least_score)
    return next((p for p in seen if math.hypot(p.region.x - face.x, p.region.y - face.y) < face.side / 2), None)


def look_around(picture: Picture, place: Region, least_score: float) -> list[Proposal]:
    """Return the faces of about this size that the short-range network sees at or near a place."""
    side = _WIDE_VIEW * place.side
    return _look(_short_range(), picture, place.x - side / 2, place.y - side / 2, side / _CLOSE_UP_SIZE, least_score)


def load_all() -> None:
    """Load the networks for every shape of tile."""
    _short_range()
    for tile in _TILES:
        _full_range(*tile)


def _count(extent: float, tile: int) -> int:
    """Return how many tiles cover a side. A sliver of the edge is not worth another."""
    return max(1, math.ceil((extent - 4 - _TILE_OVERLAP) / (tile - _TILE_OVERLAP)))


def _starts(extent: float, tile: int) -> list[float]:
    count = _count(extent, tile)
    return [(extent - tile) * index / (count - 1) for index in range(count)] if count > 1 else [(extent - tile) / 2]


@dataclass(frozen=True)
class _Detector:
    network: Network
    shape: tuple[int, int]
    anchors: list[complex]  # the centres that the network's boxes are relative to


def _anchors(height: int, width: int, stride: int, count: int) -> list[complex]:
    rows, columns = (np.indices((height // stride, width // stride)) + 0.5) * stride
    return list((columns + 1j * rows).repeat(count).tolist())


@cache
def _full_range(height: int, width: int) -> _Detector:
    trained = model_file("face_detection/face_detection_full_range_sparse")
    # All its layers take any size but three enlargements, whose sizes are constants in the file.
    model = with_scaled_enlargements(trained, (height / _TRAINED_SIZE, width / _TRAINED_SIZE))
    return _Detector(Network(model, -1, (height, width)), (height, width), _anchors(height, width, 4, 1))


@cache
def _short_range() -> _Detector:
    shape = _CLOSE_UP_SIZE, _CLOSE_UP_SIZE
    anchors = _anchors(*shape, 8, 2) + _anchors(*shape, 16, 6)
    model = with_whole_vectors(model_file("face_detection/face_detection_short_range"))
    return _Detector(Network(model, -1, shape), shape, anchors)


def _look(
    detector: _Detector, picture: Picture, left: float, top: float, step: float, least_score: float
) -> list[Proposal]:
    return _detect(detector, picture.window(left, top, step, detector.shape), complex(left, top), step, least_score)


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
    offsets, logits = detector.network(rgb)
    for hit in (logits.ravel() > math.log(least_score / (1 - least_score))).nonzero()[0].tolist():
        anchor, some = detector.anchors[hit], offsets[hit].view(np.complex64).tolist()
        yield _Box(1 / (1 + math.exp(-logits.item(hit))), anchor + some[0], some[1].real, some[1].imag, anchor, some)


def _overlap(one: _Box, other: _Box) -> bool:
    """Tell whether two boxes have enough of their union in common to show one face."""
    apart = one.centre - other.centre
    across, down = (one.width + other.width) / 2 - abs(apart.real), (one.height + other.height) / 2 - abs(apart.imag)
    if across <= 0 or down <= 0:
        return False
    shared = min(across, one.width, other.width) * min(down, one.height, other.height)
    return shared > _SAME_FACE_IOU * (one.width * one.height + other.width * other.height - shared)

"""BlazeFace: proposes where faces are."""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from emotionet_udf.faces.litert import Network, model_file, with_scaled_enlargements
from emotionet_udf.imaging.picture import Floats, Picture, Pixels, Region

GRAIN = 32  # the full-range network takes any multiple of this a side, and its time goes with the area
# Few shapes, as each needs an interpreter of about 10 MB.
SMALL_TILE, WIDE_TILE = (64, 64), (128, 192)
_TILES = ((256, 256), (192, 256), (256, 192), WIDE_TILE, (192, 128), (128, 128), (96, 128), (128, 96), SMALL_TILE)
_TILE_OVERLAP = 32
_TRAINED_SIZE = 192
_BEST_FACE = 20
# The short-range network was trained at 128 pixels. At this size it finds as much, in half the time.
_CLOSE_UP_SIZE, _CLOSE_UP_MARGIN = 80, 1.2
_CLOSE_VIEW, _WIDE_VIEW = 1.7, 2.3  # what it is shown of one face, and of a place, in faces
_SAME_FACE_IOU = 0.3
_IS_PLACE = np.array([1, 0, 1, 1, 1, 1, 1, 1], np.float32)[:, None]
_PROFILE = 1.0  # in distances from the eyes to the mouth; this much is a turn of about 60 degrees


@dataclass(frozen=True)
class Proposal:
    """A square from brows to chin, turned with the eyes."""

    region: Region
    score: float
    points: Floats | None = None  # (6, 2): the right eye, the left, the nose, the mouth, the right ear and the left

    @property
    def by_viola_jones(self) -> bool:
        return self.points is None

    @property
    def is_profile(self) -> bool:
        """Whether the nose lies far to one side of the ears."""
        if self.points is None:
            return False
        eyes, ears = self.points[:2].mean(axis=0), self.points[4:].mean(axis=0)
        (down_x, down_y), (x, y) = self.points[3] - eyes, self.points[2] - ears
        return bool(abs(x * down_y - y * down_x) > _PROFILE * (down_x**2 + down_y**2))


def scan(picture: Picture, long_side: int, least_score: float) -> list[Proposal]:
    """Return the faces that the full-range network sees in the picture scaled to `long_side`."""
    step = max(picture.width, picture.height) / long_side
    height, width = picture.height / step, picture.width / step
    tile = min(_TILES, key=lambda tile: math.prod(tile) * _count(height, tile[0]) * _count(width, tile[1]))
    network = _full_range(*tile)
    return [
        proposal
        for top in _starts(height, tile[0])
        for left in _starts(width, tile[1])
        for proposal in _look(network, picture, left * step, top * step, step, least_score)
    ]


def look_at(picture: Picture, face: Region, tile: tuple[int, int], least_score: float) -> list[Proposal]:
    """Return the faces in one tile around a place, at the scale that suits a face of its size."""
    step = face.side / _BEST_FACE
    left, top = face.x - tile[1] / 2 * step, face.y - tile[0] / 2 * step
    return _look(_full_range(*tile), picture, left, top, step, least_score)


def scan_close_up(picture: Picture, least_score: float) -> list[Proposal]:
    """Return the faces that the short-range network sees. With a margin, it sees one that fills the frame."""
    side = _CLOSE_UP_MARGIN * max(picture.width, picture.height)
    left, top = (picture.width - side) / 2, (picture.height - side) / 2
    return _look(_short_range(), picture, left, top, side / _CLOSE_UP_SIZE, least_score)


def look_closely(picture: Picture, face: Region, least_score: float) -> Proposal | None:
    """Return what the short-range network makes of a face, seen upright. It places the features far better."""
    view = replace(face, side=_CLOSE_VIEW * face.side)
    rgb = picture.view(view, _CLOSE_UP_SIZE, repeat_edge=False)
    seen = _detect(_short_range(), rgb, view.to_image(_CLOSE_UP_SIZE), least_score)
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
    anchors: Floats  # (anchors, 2): the centres that the network's boxes are relative to


def _anchors(height: int, width: int, stride: int, count: int) -> Floats:
    cells = np.indices((height // stride, width // stride), np.float32)[::-1].reshape(2, -1).T
    return np.repeat((cells + 0.5) * stride, count, axis=0)


@cache
def _full_range(height: int, width: int) -> _Detector:
    trained = model_file("face_detection/face_detection_full_range_sparse")
    # All its layers take any size but three enlargements, whose sizes are constants in the file.
    model = with_scaled_enlargements(trained, (height / _TRAINED_SIZE, width / _TRAINED_SIZE))
    return _Detector(Network(model, -1, (height, width)), (height, width), _anchors(height, width, 4, 1))


@cache
def _short_range() -> _Detector:
    shape = _CLOSE_UP_SIZE, _CLOSE_UP_SIZE
    anchors = np.concatenate([_anchors(*shape, 8, 2), _anchors(*shape, 16, 6)])
    return _Detector(Network(model_file("face_detection/face_detection_short_range"), -1, shape), shape, anchors)


def _look(
    detector: _Detector, picture: Picture, left: float, top: float, step: float, least_score: float
) -> list[Proposal]:
    to_image = np.array([[step, 0, left], [0, step, top]], np.float32)
    return _detect(detector, picture.window(left, top, step, detector.shape), to_image, least_score)


def _detect(detector: _Detector, rgb: Pixels, to_image: Floats, least_score: float) -> list[Proposal]:
    """Return the faces in a view, the likeliest first. `to_image` takes its pixels to the original's."""
    offsets, logits = detector.network(rgb)
    (hits,) = np.nonzero(logits[:, 0] > math.log(least_score / (1 - least_score)))
    if not len(hits):
        return []
    hits = hits[np.argsort(-logits[hits, 0], kind="stable")]
    # A centre, a size and six points. All but the size are relative to the anchor.
    boxes = offsets[hits].reshape(-1, 8, 2) + detector.anchors[hits, None] * _IS_PLACE
    scores = 1 / (1 + np.exp(-logits[hits, 0]))
    scale, proposals = math.hypot(*to_image[:, 0].tolist()), []
    while len(boxes):
        same = _iou_with_first(boxes) > _SAME_FACE_IOU
        same[0] = True
        weights = scores * same
        mean = (weights @ boxes.reshape(-1, 16)).reshape(8, 2) / weights.sum()
        placed = mean @ to_image[:, :2].T + to_image[:, 2]
        (x, y), _, (x0, y0), (x1, y1) = placed[:4].tolist()
        region = Region(x, y, scale * max(mean[1].tolist()), math.atan2(y1 - y0, x1 - x0))
        proposals.append(Proposal(region, float(scores[0]), placed[2:]))
        boxes, scores = boxes[~same], scores[~same]
    return proposals


def _iou_with_first(boxes: Floats) -> Floats:
    """Return the share of their union that each box has in common with the first."""
    centres, sizes = boxes[:, 0], boxes[:, 1]
    reach = (sizes + sizes[0]) / 2 - np.abs(centres - centres[0])
    common = np.maximum(np.minimum(reach, np.minimum(sizes, sizes[0])), 0)
    shared, areas = common[:, 0] * common[:, 1], sizes[:, 0] * sizes[:, 1]
    return np.asarray(shared / np.maximum(areas + areas[0] - shared, 1e-6))

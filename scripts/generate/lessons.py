"""What the network is shown: a labelled crop, altered afresh each time, with the labels that are still true of it."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import occluders

from emotionet_schemas.facs import BASIC_EMOTIONS, PARTS, au_column
from emotionet_udf.faces.mesh import pose
from emotionet_udf.features.network import SIDE, VIEW, standardised
from emotionet_udf.features.shape import PART_LANDMARKS

_PLAIN, _COVERED = 0.3, 0.65  # shares of a part under an occluder. Between them, nobody could say if it is hidden
_TURNED = 25  # degrees
_OCCLUDED, _JOINED = 0.14, 0.05
_V, _U = (np.mgrid[:SIDE, :SIDE].astype(np.float32) + 0.5) / SIDE * 2 - 1
_DEPTH = np.exp(-2 * _U**2 - _V**2) - 0.5
_TERMS = np.stack([_U, _V, _DEPTH, np.ones_like(_U)]).reshape(4, -1)


@dataclass
class Lessons:
    """`levels` is (faces, labels): 0 for absent, 1 to 5, 6 for present at no known intensity, and -1 for not coded."""

    greys: np.ndarray
    meshes: np.ndarray
    labels: list[str]
    levels: np.ndarray

    def __post_init__(self):
        self.at = {label: at for at, label in enumerate(self.labels)}
        mouth, nose = (self.levels[:, self.at[part]] for part in ("mouth", "nose"))
        self.donors = np.flatnonzero((mouth > 0) & (nose == 0))  # hands and things, as a mask covers the nose too

    def chances(self):
        """Return how often to show each face: more often if it is turned, or one of its labels is rare."""
        present = self.levels > 0
        weights = np.sqrt(0.04 / (present.mean(axis=0) + 1e-9)).clip(1, 2.5)
        chances = (present * weights).max(axis=1).clip(1)
        chances[[abs(pose(mesh)[0]) > _TURNED for mesh in self.meshes]] += 0.6
        chances[self.donors] = 2.5
        return chances / chances.sum()

    def show(self, random, row):
        grey, levels = self.greys[row], self.levels[row].copy()
        if (chance := random.random()) < _OCCLUDED:
            grey = self._occlude(random, grey, self.meshes[row], levels)
        elif chance < _OCCLUDED + _JOINED and len(self.donors):
            grey = self._join(random, grey, self.meshes[row], levels)
        return _view(random, grey), levels

    def _columns(self, part):
        return [self.at[label] for label in map(au_column, PARTS[part]) if label in self.at]

    def _join(self, random, grey, mesh, levels):
        """Give a face the lower half of another: as often a plain one as a covered one, so the seam tells nothing."""
        donor = random.choice(self.donors) if random.random() < 0.5 else random.integers(len(self.greys))
        lower = [self.at["mouth"], self.at["chin"], *self._columns("mouth"), *self._columns("chin")]
        upper = [self.at["brows"], self.at["eyes"], *self._columns("brows")]
        kept = levels[upper]
        levels[:] = -1
        levels[upper], levels[lower] = kept, self.levels[donor, lower]
        shade, alpha = occluders.transplant(random, grey, mesh, self.greys[donor], self.meshes[donor])
        return occluders.lay(random, grey, shade, alpha, shadow=False)

    def _occlude(self, random, grey, mesh, levels):
        kind = random.choice(4, p=[0.6, 0.08, 0.16, 0.16])
        at = mesh[random.choice([13, 152, 168, 159, 386, 9, 132, 361], p=[0.5, 0.12, 0.08, *[0.06] * 5]), :2]
        at = at + random.normal(0, 9, 2)
        corner = self.greys[random.integers(len(self.greys))][:: random.choice([-1, 1]), :: random.choice([-1, 1])]
        pattern = cv2.resize(np.ascontiguousarray(corner[:56, :56]), grey.shape)
        if kind == 0:
            shade, alpha = occluders.hand(random, grey, mesh, at)
            if random.random() < 0.3:
                other, its = occluders.hand(random, grey, mesh, np.array([2 * mesh[4, 0] - at[0], at[1]]))
                shade, alpha = np.where(its > 0, other, shade), np.maximum(alpha, its)
        elif kind == 1:
            shade, alpha = occluders.mask(random, mesh, pattern)
        elif kind == 2:
            shade, alpha = occluders.thing(random, at, pattern)
        else:
            shade, alpha = occluders.cut_off(random, grey)
        for part, points in PART_LANDMARKS.items():
            x, y = mesh[points, :2].astype(int).clip(0, occluders.SIDE - 1).T
            if (share := alpha[y, x].mean()) > _PLAIN:
                if levels[self.at[part]] == 0:
                    levels[self.at[part]] = 6 if share > _COVERED else -1
                levels[self._columns(part)] = -1
                if part != "chin":
                    levels[[self.at[name] for name in BASIC_EMOTIONS]] = -1
        return occluders.lay(random, grey, shade, alpha, shadow=kind < 3)


def _view(random, grey):
    """Return the network's input, mirrored, moved, turned a little in depth, relit and blurred by chance."""
    if random.random() < 0.25:
        small = random.integers(48, 128)
        grey = cv2.resize(cv2.resize(grey, (small, small), interpolation=cv2.INTER_AREA), grey.shape)
    angle, (wide, tall) = random.normal(0, 0.07), np.exp(random.normal(0, 0.04) + random.normal(0, 0.03, 2))
    cos, sin, mirror = math.cos(angle), math.sin(angle), random.choice([-1, 1])
    turn, shift = random.normal(0, (0.12, 0.05)), random.normal(0, 0.035, 2)
    weights = [
        [mirror * wide * cos, -tall * sin, turn[0], shift[0]],
        [mirror * wide * sin, tall * cos, turn[1], shift[1]],
    ]
    x, y = (np.float32(weights) @ _TERMS * (VIEW / 2) + (occluders.SIDE - 1) / 2).reshape(2, SIDE, SIDE)
    view = cv2.remap(grey, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).astype(np.float32) / 255
    light = np.exp(np.float32([*random.normal(0, 0.15, 3), random.normal(-0.1, 0.2)]) @ _TERMS).reshape(SIDE, SIDE)
    view = 255 * view ** math.exp(random.normal(0, 0.25)) * light
    if random.random() < 0.2:
        view += random.uniform(0, 6) * random.standard_normal(view.shape, np.float32)
    return standardised(view.clip(0, 255).astype(np.uint8))

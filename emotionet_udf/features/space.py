"""Face spaces: the vector that describes a face, and the regions of it that the recogniser looks at."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from emotionet_udf.faces.face import MAP_SIZE, Crop
from emotionet_udf.features import gabor, shape, texture
from emotionet_udf.imaging.picture import Floats, Pixels

# The top, the bottom and the outer edge of each region, in the template.
_BOXES = {
    "forehead": (26, 70, 55),
    "eyes and brows": (30, 88, 40),
    "eyes": (58, 82, 48),
    "nose and cheeks": (70, 120, 50),
    "lower face": (102, 162, 50),
    "lips": (110, 142, 62),
    "chin": (125, 162, 65),
}
_TEXTURE_SHAPE = texture.CHANNELS, texture.ROWS, texture.COLUMNS


@dataclass(frozen=True)
class Block:
    """Columns of one kind, and the share of their region's variance that they are given."""

    columns: NDArray[np.intp]
    share: float
    scaling: Literal["none", "standardise", "whiten"]


@dataclass(frozen=True)
class Region:
    """Blocks that are reduced together. A scored region gives a score for each label; another, its components."""

    blocks: Sequence[Block]
    scored: bool = True


@dataclass(frozen=True)
class FaceSpace:
    """The paper's space (eq. 5) if it has a Gabor bank, else the default. Both end with the mesh network's maps."""

    bank: gabor.Bank | None = None

    @property
    def size(self) -> int:
        if self.bank:
            return shape.CONFIGURAL_SIZE + self.bank.size + MAP_SIZE
        return int(np.prod(_TEXTURE_SHAPE)) + 3 * len(shape.half()) + MAP_SIZE

    def describe(self, crops: Sequence[Crop], greys: Sequence[Pixels] = ()) -> Floats:
        """Return (faces, size) values. `greys` saves decoding the crops again."""
        faces = list(zip(greys or [crop.grey() for crop in crops], (crop.landmarks for crop in crops), strict=True))
        if self.bank:
            shapes = np.stack([shape.configural(crop.landmarks) for crop in crops])
            shading = [gabor.responses(*face, self.bank).ravel() for face in faces]
        else:
            shapes = shape.frontal(np.stack([crop.landmarks for crop in crops])).reshape(len(crops), -1)
            shading = [texture.texture(*face).ravel() for face in faces]
        return np.hstack([shading, shapes, [crop.maps for crop in crops]])

    def au_regions(self) -> list[Region]:
        if self.bank:
            return [Region(self._paper_blocks(self.bank), scored=False)]
        return [Region(_default_blocks(*box)) for box in _BOXES.values()]

    def screen_regions(self) -> list[Region]:
        """Return the whole face, with the maps, for telling drawings and covered parts."""
        maps = Block(np.arange(self.size - MAP_SIZE, self.size), 0.6, "standardise")
        return [Region([*(self._paper_blocks(self.bank) if self.bank else _default_blocks(26, 162, 40)), maps])]

    @staticmethod
    def _paper_blocks(bank: gabor.Bank) -> list[Block]:
        parts = np.arange(bank.size), bank.size + np.arange(shape.CONFIGURAL_SIZE)
        return [Block(columns, 0.5, "standardise") for columns in parts]


def _default_blocks(top: float, bottom: float, edge: float) -> list[Block]:
    def inside(x: NDArray[np.floating], y: NDArray[np.floating]) -> NDArray[np.bool_]:
        return (x > edge) & (y > top) & (y < bottom)

    x, y = texture.cell_centres()
    cells = np.arange(np.prod(_TEXTURE_SHAPE)).reshape(_TEXTURE_SHAPE)
    chosen = cells[:, inside(x[: texture.COLUMNS], y[:, None])]
    points = shape.template()[0][shape.half()]
    coordinates = cells.size + np.arange(points.size).reshape(points.shape)
    return [
        Block(chosen[: texture.DIRECTIONS].ravel(), 0.375, "none"),
        Block(chosen[texture.DIRECTIONS :].ravel(), 0.375, "none"),
        Block(coordinates[inside(points[:, 0], points[:, 1])].ravel(), 0.25, "whiten"),
    ]

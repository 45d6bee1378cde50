"""A decoded image, and square views of it at any place, size and angle."""

import cmath
import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]

_MOST_SHRINK = 1.5  # bilinear sampling aliases beyond this, so a view is taken from a halved copy instead
_MOST_WARPED = 32_000  # OpenCV warps no longer side


@dataclass(frozen=True)
class Region:
    """A square in pixels of the upright original, where pixel i spans i to i + 1. `angle` is in radians."""

    x: float  # the centre
    y: float
    side: float
    angle: float = 0.0

    @classmethod
    def shown_by(cls, to_image: Floats, size: int) -> "Region":
        """Return the square whose `size`-pixel view has this matrix."""
        (cos, _, left), (sin, _, top) = to_image.tolist()
        x, y = left + size / 2 * (cos - sin), top + size / 2 * (sin + cos)
        return cls(x, y, size * math.hypot(cos, sin), math.atan2(sin, cos))

    def scaled(self, factor: float) -> "Region":
        return Region(self.x, self.y, factor * self.side, self.angle)

    def placing(self, size: int) -> tuple[complex, complex]:
        """Return the corner and the step: the point x + iy of a `size`-pixel view is `corner + step * (x + iy)`."""
        side = cmath.rect(self.side, self.angle)
        return complex(self.x, self.y) - side * (0.5 + 0.5j), side / size

    def to_image(self, size: int) -> Floats:
        """Return the (2, 3) matrix from a `size`-pixel view of this square to the original."""
        return np.array(_matrix(*self.placing(size)), np.float32)


def _matrix(corner: complex, step: complex) -> list[list[float]]:
    return [[step.real, -step.imag, corner.real], [step.imag, step.real, corner.imag]]


class Picture:
    """Upright RGB pixels. `width` and `height` are the original's; `rgb` is `reduction` times smaller."""

    def __init__(self, rgb: Pixels, width: int, height: int, reduction: int = 1) -> None:
        self.rgb, self.width, self.height, self.reduction = rgb, width, height, reduction
        self._halvings = [rgb]
        self._greys: dict[int, Pixels] = {}

    @classmethod
    def of(cls, rgb: Pixels) -> "Picture":
        """Wrap (height, width, 3) pixels, such as a frame of a video."""
        return cls(rgb, rgb.shape[1], rgb.shape[0])

    def view(self, region: Region, size: int, repeat_edge: bool = True) -> Pixels:
        """Return a region as (size, size, 3) pixels. Beyond the picture, its edge is repeated, or all is black."""
        border = cv2.BORDER_REPLICATE if repeat_edge else cv2.BORDER_CONSTANT
        return self._sample(*region.placing(size), (size, size), border)

    def window(self, left: float, top: float, step: float, shape: tuple[int, int]) -> Pixels:
        """Return (height, width, 3) pixels that each span `step` of the original. Beyond the picture is black."""
        return self._sample(complex(left, top), step, shape, cv2.BORDER_CONSTANT)

    def _sample(self, corner: complex, step: complex, shape: tuple[int, int], border: int) -> Pixels:
        pixels, span = self._no_finer_than(abs(step))
        centre = 0.5 + 0.5j  # OpenCV puts whole numbers at pixel centres
        matrix = np.array(_matrix((corner + step * centre) / span - centre, step / span))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.asarray(cv2.warpAffine(pixels, matrix, shape[::-1], flags=flags, borderMode=border))

    def grey(self, long_side: int) -> Pixels:
        """Return the whole picture in grey, no larger than `long_side`."""
        if long_side not in self._greys:
            step = max(1.0, max(self.width, self.height) / long_side)
            grey = cv2.cvtColor(self._no_finer_than(step / _MOST_SHRINK)[0], cv2.COLOR_RGB2GRAY)
            size = max(1, round(self.width / step)), max(1, round(self.height / step))
            self._greys[long_side] = np.asarray(cv2.resize(grey, size, interpolation=cv2.INTER_AREA))
        return self._greys[long_side]

    def _no_finer_than(self, step: float) -> tuple[Pixels, int]:
        """Return the halving that suits sampling at this step, and how many original pixels one of its own spans."""
        level, longest = 0, max(self.width, self.height)
        step = max(step, longest / _MOST_WARPED * _MOST_SHRINK)
        while step / (self.reduction << level) > _MOST_SHRINK and min(self._halvings[level].shape[:2]) >= 2:
            if level + 1 == len(self._halvings):
                last = self._halvings[level]
                height, width = last.shape[0] // 2, last.shape[1] // 2
                halved = cv2.resize(last[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
                self._halvings.append(np.asarray(halved))
            level += 1
        return self._halvings[level], self.reduction << level

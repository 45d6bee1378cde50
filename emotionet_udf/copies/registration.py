"""Lays one grey picture over another, to a fraction of a pixel, though parts of them differ."""

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from emotionet_udf.imaging.picture import Floats, Pixels

Matrix = NDArray[np.float64]  # (3, 3), on coordinates in which pixel i spans i to i + 1

BLUR = 0.8  # in pixels of a grid: enough that resampling leaves no trace

_LEAST_NOISE = 1.0  # grey levels
_SETTLED = 0.1  # pixels
_DAMPING = 1e-4
_LEAST_GAIN = 0.25


def square(affine: Floats) -> Matrix:
    """Return a (2, 3) matrix as a (3, 3) one."""
    return np.array([*affine.tolist(), (0.0, 0.0, 1.0)])


def scaling(across: float, down: float) -> Matrix:
    return np.array([(across, 0.0, 0.0), (0.0, down, 0.0), (0.0, 0.0, 1.0)])


def inverse(matrix: Matrix) -> Matrix:
    return square(np.asarray(cv2.invertAffineTransform(matrix[:2])))


def determinant(matrix: Matrix) -> float:
    """Return the factor by which a map grows areas. It is negative for a mirror."""
    return float(matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0])


def median(values: Floats) -> float:
    """Estimate the median from a sample."""
    sample = np.sort(values[::7])
    return float(sample[len(sample) // 2])


@dataclass(frozen=True)
class Grid:
    """Points at which to sample an image."""

    to_image: Matrix
    shape: tuple[int, int]

    def through(self, matrix: Matrix) -> "Grid":
        return Grid(matrix @ self.to_image, self.shape)


class Layer:
    """Grey pixels of an image, or of a part of it."""

    def __init__(self, grey: Pixels | Floats, from_image: Matrix) -> None:
        self.grey, self.from_image = grey.astype(np.float32, copy=False), from_image

    def softened(self, grid: Grid, blur: float = BLUR) -> "Layer":
        """Blur by this many of a grid's pixels."""
        sigma = blur * math.sqrt(abs(determinant(self.from_image @ grid.to_image)))
        # A pixel's own width has blurred a little already.
        sigma = min(math.sqrt(max(sigma**2 - 0.3, 0.05)), max(self.grey.shape) / 8)
        size = 2 * math.ceil(2.5 * sigma) + 1
        blurred = cv2.GaussianBlur(self.grey, (size, size), sigma, borderType=cv2.BORDER_REPLICATE)
        return Layer(np.asarray(blurred, np.float32), self.from_image)

    def sample(self, grid: Grid) -> Floats:
        """Return the grey levels on a grid, with NaN beyond the layer."""
        matrix = (self.from_image @ grid.to_image)[:2]
        matrix[:, 2] += (matrix[:, 0] + matrix[:, 1]) / 2 - 0.5  # OpenCV puts whole numbers at pixel centres
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.asarray(cv2.warpAffine(self.grey, matrix, grid.shape[::-1], flags=flags, borderValue=(math.nan,)))


def align(fixed: Floats, moving: Layer, grid: Grid, steps: int) -> tuple[Grid, Floats]:
    """Move a grid until a layer looks like `fixed` on it. Return the grid and what still differs.

    Gauss-Newton steps fit an affine map, a tone curve and sharpness, with little weight on whatever only one picture
    shows. The difference is `moving` less `fixed`, in the grey levels of `fixed`, and NaN where either has no pixel.
    """
    (height, width), (x, y) = fixed.shape, _coordinates(fixed.shape)
    dx, dy = (cv2.Sobel(fixed, -1, *order, scale=1 / 8).ravel() for order in ((1, 0), (0, 1)))
    tone, sharpness = (fixed.ravel() - 128) / 64, cv2.Laplacian(fixed, -1).ravel()
    basis = np.array([dx * x, dx * y, dx, dy * x, dy * y, dy, tone, tone**2, sharpness, np.ones_like(x)])
    missing = np.isnan(dx + dy + sharpness)
    basis[:, missing] = 0
    centring = np.array([(1 / width, 0, -0.5), (0, 1 / height, -0.5), (0, 0, 1)])
    for step in range(steps):
        seen = moving.sample(grid).ravel()
        shared = ~(np.isnan(seen) | missing)
        if not shared.any():
            return grid, np.full_like(fixed, np.nan)
        seen[~shared] = 0
        if step == 0:
            residual = seen - 64 * basis[6]
            residual -= median(residual[shared])
        noise = max(_LEAST_NOISE, median(np.abs(residual[shared])))
        weighted = basis * (shared / np.square(1 + np.square(residual / (4 * noise))))
        normal = (weighted @ basis.T).astype(np.float64)
        fit = np.linalg.solve(normal + np.diag(_DAMPING * normal.diagonal() + 1e-6), weighted @ seen)
        gain = max(float(fit[6]) / 64, _LEAST_GAIN)
        residual = (seen - fit.astype(np.float32) @ basis) / gain
        shift, move = fit[:6].reshape(2, 3) / gain, np.eye(3)
        move[:2] -= shift @ centring
        grid = Grid(grid.to_image @ move, grid.shape)
        if step and np.abs(shift).max() < _SETTLED:
            break
    residual[~shared] = np.nan
    return grid, residual.reshape(fixed.shape)


@lru_cache(maxsize=256)
def _coordinates(shape: tuple[int, int]) -> tuple[Floats, Floats]:
    """Return each pixel's x and y, from -0.5 to 0.5."""
    y, x = ((np.indices(shape).reshape(2, -1) + 0.5) / np.array(shape)[:, None] - 0.5).astype(np.float32)
    return x, y

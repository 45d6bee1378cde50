"""The default shading features: edges and furrows of the face, warped to the template and folded down its midline.

A mirrored face shows the same AUs, so the two sides are added. That halves what has to be learnt.
"""

import math
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from emotionet_udf.features.gabor import gabor
from emotionet_udf.features.shape import MIDLINE, template
from emotionet_udf.imaging.picture import Floats, Pixels

ROWS, COLUMNS = 28, 12  # cells of half a face
_CELL = 4  # pixels of the warped face
_TOP, _STEP = 26, 1.2  # where it starts in the template, and the template's pixels in each of its own
_HEIGHT, _WIDTH = ROWS * _CELL, 2 * COLUMNS * _CELL
_STIFFNESS = 1000  # of the spline: single landmarks are noisy
DIRECTIONS = 8
_SIDE, _WAVELENGTH, _ORIENTATIONS = 8, 6, 4
CHANNELS = DIRECTIONS + 4 * _ORIENTATIONS


def cell_centres() -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    """Return the template's x of each column of cells across the whole face, and its y of each row."""
    x = MIDLINE + (np.arange(-COLUMNS, COLUMNS, dtype=np.float32) + 0.5) * _CELL * _STEP
    return x, _TOP + (np.arange(ROWS, dtype=np.float32) + 0.5) * _CELL * _STEP


def warp(grey: Pixels, mesh: Floats) -> Floats:
    """Return the face with its landmarks moved to the template's."""
    grid = (_spline() @ (mesh[:, :2] - 0.5)).reshape(ROWS, 2 * COLUMNS, 2)
    where = cv2.resize(grid, (_WIDTH, _HEIGHT))
    return cv2.remap(grey, where, np.empty(0), cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).astype(np.float32)


def texture(grey: Pixels, mesh: Floats) -> Floats:
    """Return (CHANNELS, ROWS, COLUMNS) values."""
    face = warp(grey, mesh)
    cells = np.sqrt(np.concatenate([_pool(_edges(face)), _pool(_furrows(face))]))
    return np.asarray(cells[:, :, :COLUMNS] + cells[_mirrored_channels(), :, : COLUMNS - 1 : -1])


def _edges(face: Floats) -> Floats:
    """Share each pixel's gradient, relative to the contrast around it, between the two nearest directions."""
    dx, dy = cv2.Sobel(face, -1, 1, 0, ksize=1), cv2.Sobel(face, -1, 0, 1, ksize=1)
    strength = np.sqrt(dx * dx + dy * dy)  # cv2.magnitude rounds differently from one call to the next
    parts = np.stack([dx, dy, strength]) / (cv2.blur(strength, (17, 17)) + 4)
    return _positive(_directions() @ parts.reshape(3, -1)).reshape(-1, _HEIGHT, _WIDTH)


def _furrows(face: Floats) -> Floats:
    """Return the Gabor responses, of either sign, that stand out from those around them, at every second pixel."""
    margin = _SIDE // 2 - 1
    padded = cv2.copyMakeBorder(face, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
    # With the even columns set apart from the odd ones, what a tap of the filters sees is copied in whole rows.
    apart = padded.reshape(len(padded), -1, 2).transpose(0, 2, 1).copy()
    row, half, pixel = apart.strides
    shape = _SIDE, _SIDE // 2, 2, _HEIGHT // 2, _WIDTH // 2
    taps = np.ndarray(shape, np.float32, apart, strides=(row, pixel, half, 2 * row, pixel))
    values = (_filters() @ taps.reshape(_SIDE**2, -1)).reshape(-1, _HEIGHT // 2, _WIDTH // 2)
    values /= np.sqrt(cv2.GaussianBlur(np.square(values).mean(axis=0), (9, 9), 2)) + 1.5
    return _positive(np.concatenate([values - 0.5, -0.5 - values]))


def _positive(values: NDArray[np.number]) -> Floats:
    _, kept = cv2.threshold(np.asarray(values, np.float32).reshape(len(values), -1), 0, 0, cv2.THRESH_TOZERO)
    return np.asarray(kept, np.float32).reshape(values.shape)


def _pool(maps: Floats) -> Floats:
    count, height, width = maps.shape
    narrow = maps.reshape(-1, width) @ _averaging(width, 2 * COLUMNS)
    return _averaging(height, ROWS).T @ narrow.reshape(count, height, -1)


@cache
def _averaging(pixels: int, cells: int) -> Floats:
    offsets = (np.arange(pixels)[:, None] + 0.5) * cells / pixels - (np.arange(cells) + 0.5)
    weights = np.exp(-2 * offsets**2) * (abs(offsets) < 2)  # a longer tail would underflow, which is slow
    return np.asarray(weights / weights.sum(axis=0), np.float32)


@cache
def _directions() -> Floats:
    angles, width = np.arange(DIRECTIONS) * math.tau / DIRECTIONS, math.cos(math.tau / DIRECTIONS)
    rows = np.column_stack([np.cos(angles), np.sin(angles), np.full(DIRECTIONS, -width)])
    return np.asarray(rows / (1 - width), np.float32)


@cache
def _filters() -> Floats:
    """Return the even filters, then the odd ones, each blind to plain brightness."""
    sigma, angles = 0.4 * _WAVELENGTH, np.arange(_ORIENTATIONS) * math.pi / _ORIENTATIONS
    envelope = gabor(_SIDE, math.inf, 0, 0, sigma).ravel()
    rows = np.stack([gabor(_SIDE, _WAVELENGTH, a, phase, sigma).ravel() for phase in (0, math.pi / 2) for a in angles])
    rows -= np.outer(rows.sum(axis=1), envelope / envelope.sum())
    return np.asarray(0.4 * rows / np.linalg.norm(rows, axis=1, keepdims=True))


@cache
def _mirrored_channels() -> list[int]:
    """Return, for each channel, the one that responds in the same way to the mirrored face."""
    filters = np.concatenate([_filters(), -_filters()])
    mirrored = filters.reshape(-1, _SIDE, _SIDE)[:, :, ::-1].reshape(filters.shape)
    edges = (DIRECTIONS // 2 - np.arange(DIRECTIONS)) % DIRECTIONS
    return [*edges.tolist(), *(DIRECTIONS + (mirrored @ filters.T).argmax(axis=1)).tolist()]


@cache
def _spline() -> Floats:
    """Return the thin-plate spline, as the matrix that takes a face's landmarks to its cells' centres."""
    x, y = cell_centres()
    knots = template()[0][:, :2].astype(np.float64)
    cells = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2).astype(np.float64)

    def terms(points: np.ndarray) -> np.ndarray:
        squares = np.square(points[:, :1] - knots[:, 0]) + np.square(points[:, 1:] - knots[:, 1])
        return np.column_stack([squares * np.log(squares + 1e-12) / 2, np.ones(len(points)), points])

    system = terms(knots) + _STIFFNESS * np.eye(len(knots), len(knots) + 3)
    system = np.vstack([system, np.hstack([system[:, -3:].T, np.zeros((3, 3))])])
    return np.asarray(terms(cells) @ np.linalg.inv(system)[:, :-3], np.float32)

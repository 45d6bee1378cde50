"""Gabor filters (eq. 2), and the paper's responses to them at the landmarks (eq. 3 and 4)."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from emotionet_udf.features.shape import PAPER_LANDMARKS, eye_scale
from emotionet_udf.imaging.picture import Floats, Pixels

WAVELENGTHS = (4, 4 * math.sqrt(2), 8, 8 * math.sqrt(2), 16)
CHOICES: dict[str, Any] = {"orientations": (4, 6, 8, 10), "spread": (0.25, 0.5, 0.75, 1.0), "phases": (1, 2, 3)}
_REACH = 2.5  # standard deviations of the envelope that a filter covers


@dataclass(frozen=True)
class Bank:
    """`spread` is the envelope's standard deviation in wavelengths. The phases are 0, 1, ... radians."""

    orientations: int = 4
    spread: float = 0.5
    phases: int = 2

    @property
    def size(self) -> int:
        return len(PAPER_LANDMARKS) * len(WAVELENGTHS) * self.orientations * self.phases


def gabor(side: int, wavelength: float, angle: float, phase: float, sigma: float) -> Floats:
    """Return the (side, side) filter of eq. 2, with an aspect ratio of 1."""
    y, x = np.mgrid[:side, :side] - (side - 1) / 2
    wave = np.cos(math.tau * (x * math.cos(angle) + y * math.sin(angle)) / wavelength + phase)
    return np.asarray(np.exp(-(x * x + y * y) / (2 * sigma**2)) * wave, np.float32)


@cache
def _filters(bank: Bank, wavelength: float) -> Floats:
    sigma = bank.spread * wavelength
    side = 2 * math.ceil(_REACH * sigma) + 1
    angles = np.arange(bank.orientations) * math.pi / bank.orientations
    filters = [gabor(side, wavelength, angle, phase, sigma) for angle in angles for phase in range(bank.phases)]
    return np.stack(filters) / np.float32(math.tau * sigma**2)


def responses(grey: Pixels, mesh: Floats, bank: Bank) -> Floats:
    """Return the (66, filters) responses on the face as scaled to the paper's eye distance."""
    scale, reach = eye_scale(mesh), _filters(bank, WAVELENGTHS[-1]).shape[1] // 2
    points = mesh[PAPER_LANDMARKS, :2] * scale
    corner = points.min(axis=0) - reach
    x, y = np.rint(points - corner).astype(int).T
    matrix = np.column_stack([np.eye(2) * scale, scale / 2 - corner])
    face = cv2.warpAffine(grey, matrix, (x.max() + reach + 1, y.max() + reach + 1), borderMode=cv2.BORDER_REPLICATE)
    values = []
    for wavelength in WAVELENGTHS:
        filters = _filters(bank, wavelength)
        side = filters.shape[1]
        patches = sliding_window_view(face, (side, side))[y - side // 2, x - side // 2].reshape(len(x), -1)
        values.append(patches.astype(np.float32) @ filters.reshape(len(filters), -1).T)
    # Exposure is not expression: these are the responses to the face at zero mean and unit variance.
    mean, deviation = cv2.meanStdDev(face[reach:-reach, reach:-reach])
    gains = np.concatenate([_filters(bank, wavelength).sum(axis=(1, 2)) for wavelength in WAVELENGTHS])
    return np.asarray((np.hstack(values) - mean * gains) / (deviation + 1), np.float32)

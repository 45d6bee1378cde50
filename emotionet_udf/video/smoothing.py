"""Filters along time, for one face in frames that follow each other. Each is centred, so nothing lags."""

import numpy as np
import scipy  # which loads its parts when they are used, so that commands on photos start sooner
from numpy.typing import NDArray

from emotionet_udf.imaging.picture import Floats

_FLICKER_SECONDS = 0.07  # two frames at 24 to 30 a second
_PASSES = 3  # a single median leaves values that alternate as they are

_LONGEST_BLINK = 0.5  # seconds; FACS calls a longer closure AU 43
_LEAST_BLINK_RATE = 11.9  # frames a second, below which too many blinks fall between two frames
# Shares of the eyes' opening just before and after. The mesh never closes them further than about the last.
_CLOSING, _BLINKING, _SHUT = 0.86, 0.8, 0.6


def steadied(values: Floats, rate: float, seconds: float = _FLICKER_SECONDS, passes: int = _PASSES) -> Floats:
    """Remove from (frames, ...) values whatever lasts no longer than `seconds`. A step stays sharp and in place."""
    reach = min(round(seconds * rate), len(values) - 1)
    for _ in range(passes if reach else 0):
        values = scipy.ndimage.median_filter(values, 2 * reach + 1, mode="mirror", axes=(0,))
    return values


def blinks(opening: Floats, closed: NDArray[np.bool_], rate: float) -> Floats:
    """Return how far the eyes are shut in a blink, from 1 to 5. It is 0 outside blinks, and NaN if that is unknown.

    `closed` is where the model sees AU 43. Lids that flutter while they stay closed do not blink.
    """
    if rate < _LEAST_BLINK_RATE:
        return np.full_like(opening, np.nan)
    # A closing fills each dip that is shorter than its window, and follows squints, smiles and downward looks.
    window = round(_LONGEST_BLINK * rate) | 1
    share = opening / scipy.ndimage.grey_closing(opening, (window,), mode="nearest")
    stay_closed = scipy.ndimage.binary_opening(closed, np.ones(window + 2, bool))
    blinking = scipy.ndimage.binary_propagation((share < _BLINKING) & ~stay_closed, mask=share < _CLOSING)
    return np.where(blinking, np.interp(share, [_SHUT, _CLOSING], [5, 1]), 0).astype(np.float32)

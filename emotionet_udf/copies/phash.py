"""imagehash's standard pHash, at a fraction of the library's cost.

Nearly all of that cost is Pillow's Lanczos filter, which is here two matrix products. A few of the 32 x 32 pixels can
come out one grey level off, so where that could change a bit, the library itself is asked.
"""

from functools import lru_cache

import cv2
import imagehash
import numpy as np
from PIL import Image

from emotionet_udf.imaging.picture import Floats, Picture

_SIDE, _FREQUENCIES, _LOBES = 32, 8, 3
_COSINES = 2 * np.cos(np.pi * np.outer(np.arange(_FREQUENCIES), np.arange(_SIDE) + 0.5) / _SIDE)
_SAFE_GAP = 20  # between the coefficients on either side of the median. One grey level moves each by 4 at most
_ROWS_AT_ONCE = 64  # which fit the cache


def phash(picture: Picture) -> str:
    """Return `str(imagehash.phash(...))` of the upright picture. Of a reduced JPEG, a pair of bits may differ."""
    grey = cv2.cvtColor(picture.rgb, cv2.COLOR_RGB2GRAY)
    across = _lanczos(grey.shape[1], picture.width / picture.reduction)
    down = _lanczos(grey.shape[0], picture.height / picture.reduction)
    strips = [grey[top : top + _ROWS_AT_ONCE].astype(np.float32) @ across for top in range(0, len(grey), _ROWS_AT_ONCE)]
    low = (_COSINES @ _levels(down.T @ _levels(np.concatenate(strips))) @ _COSINES.T).ravel()
    below, above = np.sort(low)[low.size // 2 - 1 :][:2]
    is_tall = picture.height - _SIDE >= 2 * (picture.width - _SIDE)  # Pillow 13 then makes the downward pass first
    if (above - below < _SAFE_GAP or is_tall) and picture.reduction == 1:
        return str(imagehash.phash(Image.fromarray(picture.rgb)))
    return np.packbits(low > below).tobytes().hex()


def _levels(values: Floats) -> Floats:
    """Round as Pillow does after each pass."""
    return np.asarray(np.floor(values + 0.5).clip(0, 255))


@lru_cache(maxsize=64)
def _lanczos(pixels: int, span: float) -> Floats:
    """Return the (pixels, 32) weights that shrink a side. A reduced JPEG ends a little beyond `span`."""
    centres, width = (np.arange(_SIDE) + 0.5) * span / _SIDE, max(1.0, span / _SIDE)
    taps = (centres - _LOBES * width + 0.5).clip(0).astype(int) + np.arange(int(2 * _LOBES * width) + 1)[:, None]
    x = ((taps + 0.5 - centres) / width).astype(np.float32)
    values = np.sinc(x) * np.sinc(x / _LOBES) * ((np.abs(x) < _LOBES) & (taps < pixels))
    weights = np.zeros((max(pixels, taps[-1, -1] + 1), _SIDE), np.float32)
    weights[taps, np.arange(_SIDE)] = values / values.sum(axis=0)
    return weights[:pixels]

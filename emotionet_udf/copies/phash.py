"""imagehash's standard pHash, at a fraction of the library's cost.

Nearly all of that cost is Pillow's Lanczos filter, which is here a few matrix products. A few of the 32 x 32 pixels can
come out one grey level off, so where that could change a bit, the library itself is asked.
"""

from functools import lru_cache

import cv2
import imagehash
import numpy as np
from PIL import Image

from emotionet_udf.imaging.picture import Floats, Picture, Pixels

_SIDE, _FREQUENCIES, _LOBES = 32, 8, 3
_COSINES = 2 * np.cos(np.pi * np.outer(np.arange(_FREQUENCIES), np.arange(_SIDE) + 0.5) / _SIDE)
_SAFE_GAP = 20  # between the coefficients on either side of the median. One grey level moves each by 4 at most
_ROWS_AT_ONCE = 256  # which fit the cache


def phash(picture: Picture) -> str:
    """Return `str(imagehash.phash(...))` of the upright picture. Of a reduced JPEG, a pair of bits may differ."""
    grey = np.asarray(cv2.cvtColor(picture.rgb, cv2.COLOR_RGB2GRAY), np.uint8)
    narrow = _shrunk(grey, picture.width / picture.reduction)
    low = (_COSINES @ _shrunk(narrow.T, picture.height / picture.reduction).T @ _COSINES.T).ravel()
    below, above = np.sort(low)[low.size // 2 - 1 :][:2]
    is_tall = picture.height - _SIDE >= 2 * (picture.width - _SIDE)  # Pillow 13 then makes the downward pass first
    if (above - below < _SAFE_GAP or is_tall) and picture.reduction == 1:
        return str(imagehash.phash(Image.fromarray(picture.rgb)))
    return np.packbits(low > below).tobytes().hex()


def _shrunk(grey: Pixels | Floats, span: float) -> Floats:
    """Shrink each row to 32 pixels, and round as Pillow does after each pass."""
    small, bands = np.empty((len(grey), _SIDE), np.float32), _lanczos(grey.shape[1], span)
    for top in range(0, len(grey), _ROWS_AT_ONCE):
        rows = grey[top : top + _ROWS_AT_ONCE].astype(np.float32)
        np.concatenate([rows[:, taps] @ weights for taps, weights in bands], 1, out=small[top : top + _ROWS_AT_ONCE])
    return np.asarray(np.floor(small + 0.5).clip(0, 255))


@lru_cache(maxsize=64)
def _lanczos(pixels: int, span: float) -> list[tuple[slice, Floats]]:
    """Return, for each quarter of 32 pixels, those that it draws on and their weights.

    A reduced JPEG ends a little beyond `span`.
    """
    centres, width = (np.arange(_SIDE) + 0.5) * span / _SIDE, max(1.0, span / _SIDE)
    taps = (centres - _LOBES * width + 0.5).clip(0).astype(int) + np.arange(int(2 * _LOBES * width) + 1)[:, None]
    x = ((taps + 0.5 - centres) / width).astype(np.float32)
    values = np.sinc(x) * np.sinc(x / _LOBES) * ((np.abs(x) < _LOBES) & (taps < pixels))
    weights = np.zeros((max(pixels, taps[-1, -1] + 1), _SIDE), np.float32)
    weights[taps, np.arange(_SIDE)] = values / values.sum(axis=0)
    quarters = [slice(start, start + _SIDE // 4) for start in range(0, _SIDE, _SIDE // 4)]
    reaches = [slice(taps[0, part.start], min(pixels, taps[-1, part.stop - 1] + 1)) for part in quarters]
    return [(reach, weights[reach, part].copy()) for reach, part in zip(reaches, quarters, strict=True)]

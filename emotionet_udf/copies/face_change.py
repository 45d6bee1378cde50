"""Tells a change of expression, or of person, from the noise and the watermarks of a copy."""

import cv2
import numpy as np
from numpy.typing import NDArray

from emotionet_udf.copies.registration import median
from emotionet_udf.imaging.picture import Floats

LEAST_SEEN = 0.6  # of a face, for a verdict on it

_EYES_AND_BROWS, _MOUTH = [70, 105, 334, 300, 359, 253, 23, 130], [57, 39, 0, 269, 287, 406, 18, 182]  # their outlines
_PATCH = (7, 7)  # about an eye, in a view of 64 pixels

# Compression spreads its noise, and a movement does not: no patch may differ by more than a multiple of the median one.
_NOISE_FACTOR = 4.0
# That limit is bounded by shares of the face's contrast, since a dark or dim face moves by fewer grey levels.
_LEAST_SHARE, _MOST_SHARE = 0.1, 0.2
_CONTRASTS = (18.0, 40.0)

_MOST_MARKED = 0.45  # of the features
_LEAST_BEYOND = 0.25  # of a watermark


def unchanged(face: Floats, difference: Floats, landmarks: Floats) -> bool:
    """Take a (64, 64) view, how another differs from it (NaN where unknown), and the landmarks in its pixels."""

    def within(outline: list[int], margin: int) -> NDArray[np.bool_]:
        hull = cv2.convexHull(landmarks[outline].round().astype(np.int32))
        mask = cv2.fillConvexPoly(np.zeros(face.shape, np.uint8), hull, (1,))
        return np.asarray(cv2.dilate(mask, np.ones((2 * margin + 1,) * 2, np.uint8))) > 0

    features, known = within(_EYES_AND_BROWS + _MOUTH, margin=1), ~np.isnan(difference)
    seen = features & known
    if seen.sum() <= LEAST_SEEN * features.sum():
        return False
    difference = np.where(known, difference, 0)
    contrast = min(max(float(face[seen].std()), _CONTRASTS[0]), _CONTRASTS[1])
    least, noise = _LEAST_SHARE * contrast, median(_patches(difference)[seen])
    if _patches(difference * features).max() <= min(max(least, _NOISE_FACTOR * noise), _MOST_SHARE * contrast):
        return True
    # A feature that moves leaves one place lighter and another darker. A watermark does only one of the two,
    # is made of strokes, and unlike bared teeth it runs on beyond the mouth and the eyes.
    lighter, darker = difference.clip(0), (-difference).clip(0)
    for mark, rest in ((lighter, darker), (darker, lighter)):
        if _patches(rest * features).max() <= least:
            marked = mark > max(2 * least, mark[seen].max() / 8)
            moving = within(_EYES_AND_BROWS, margin=3) | within(_MOUTH, margin=4)
            beyond = (marked & ~moving).sum()
            return bool(marked[seen].mean() <= _MOST_MARKED and beyond > _LEAST_BEYOND * marked.sum())
    return False


def _patches(difference: Floats) -> Floats:
    """Return the root mean square of the patch around each pixel."""
    return np.asarray(np.sqrt(np.abs(cv2.blur(difference * difference, _PATCH))))

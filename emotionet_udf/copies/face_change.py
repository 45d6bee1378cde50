"""Tells a change of expression, or of person, from the noise and the watermarks of a copy."""

import cv2
import numpy as np
from numpy.typing import NDArray

from emotionet_udf.copies.registration import median
from emotionet_udf.imaging.picture import Floats

LEAST_SEEN = 0.6  # of a face, for a verdict on it

# Outlines: of each eye with its brow, and of the mouth.
_EYES, _MOUTH = ([70, 105, 107, 133, 23, 130], [300, 334, 336, 362, 253, 359]), [57, 39, 0, 269, 287, 406, 18, 182]
_FEATURES = [70, 105, 334, 300, 359, 253, 23, 130, *_MOUTH]
_PATCH = (7, 7)  # about an eye, in a view of 64 pixels

# Compression spreads its noise, and a movement does not: no patch may differ by more than a multiple of the median one.
_NOISE_FACTOR = 4.0
# That limit is bounded by shares of the face's contrast, since a dark or dim face moves by fewer grey levels.
_LEAST_SHARE, _MOST_SHARE = 0.1, 0.2
_CONTRASTS = (18.0, 40.0)

_MOST_MARKED = 0.6  # of the features
# The share of a watermark that must lie beyond the eyes and the mouth: where little else differs, and otherwise.
_LEAST_BEYOND, _CLEAN = (0.2, 0.5), 0.6
_LEAST_ROOM = 30  # grey levels


def unchanged(face: Floats, difference: Floats, landmarks: Floats) -> bool:
    """Take a (64, 64) view, how another differs from it (NaN where unknown), and the landmarks in its pixels."""

    def within(outline: list[int], margin: int) -> NDArray[np.bool_]:
        hull = cv2.convexHull(landmarks[outline].round().astype(np.int32))
        mask = cv2.fillConvexPoly(np.zeros(face.shape, np.uint8), hull, (1,))
        return np.asarray(cv2.dilate(mask, np.ones((2 * margin + 1,) * 2, np.uint8))) > 0

    features, known = within(_FEATURES, margin=1), ~np.isnan(difference)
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
        if (unexplained := _patches(rest * features).max()) <= least:
            moving = within(_EYES[0], margin=2) | within(_EYES[1], margin=2) | within(_MOUTH, margin=3)
            near = within(_FEATURES, margin=8) & (mark > least)
            needed, grey = _LEAST_BEYOND[int(unexplained > _CLEAN * least)], np.where(known, face, 0)
            # White ink shows most on what is dark, and black ink on what is light. Its opacity is the same everywhere.
            for room in (255 - grey + darker, grey + lighter):
                opacity = mark / np.maximum(room, _LEAST_ROOM)
                marked = near & (opacity > opacity[seen].max() / 4)
                if marked[seen].mean() <= _MOST_MARKED and (marked & ~moving).sum() > needed * marked.sum():
                    return True
    return False


def _patches(difference: Floats) -> Floats:
    """Return the root mean square of the patch around each pixel."""
    return np.asarray(np.sqrt(np.abs(cv2.blur(difference * difference, _PATCH))))

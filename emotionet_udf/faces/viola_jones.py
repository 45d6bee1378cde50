"""Viola-Jones: confirms an upright crop, or scans a whole image as the paper does."""

import threading
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from emotionet_udf.faces.blazeface import Proposal
from emotionet_udf.faces.face import CROP_SIZE
from emotionet_udf.imaging.picture import Picture, Pixels, Region

SCAN_SIDE = 640
_CHECK_SIZE = CROP_SIZE // 4  # the face is then about 32 pixels wide
_CHECKED_WIDTHS = ((35, 36), (27, 44))  # nine faces in ten show at the first, which is the cheaper
_LOCK = threading.Lock()  # a cascade keeps state while it scans


@cache
def _cascade() -> cv2.CascadeClassifier:
    return cv2.CascadeClassifier(str(Path(cv2.__file__).parent / "data" / "haarcascade_frontalface_alt2.xml"))


def confirms(crop: Pixels) -> bool:
    """Tell whether the cascade sees a face that fills the middle of an upright RGB crop."""
    grey = cv2.resize(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), (_CHECK_SIZE, _CHECK_SIZE), interpolation=cv2.INTER_AREA)
    with _LOCK:
        return any(
            len(_cascade().detectMultiScale(grey, 1.1, 0, minSize=(least, least), maxSize=(most, most)))
            for least, most in _CHECKED_WIDTHS
        )


def scan(picture: Picture) -> list[Proposal]:
    """Return the faces that a plain scan of the whole image finds."""
    grey = picture.grey(SCAN_SIDE)
    scale = picture.width / grey.shape[1]
    with _LOCK:
        boxes = np.reshape(_cascade().detectMultiScale(grey, 1.1, 3, minSize=(30, 30)), (-1, 4)) * scale
    # The cascade's box is a little wider than BlazeFace's, and reaches higher.
    regions = [Region(x + w / 2, y + 0.55 * h, 0.9 * w) for x, y, w, h in sorted(boxes.tolist())]
    return [Proposal(region, 1.0) for region in regions]

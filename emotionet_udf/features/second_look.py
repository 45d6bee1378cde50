"""Tells a drawing from a photo by its grain: ImageNet's own ResNet-18 on every pixel of the crop, and a linear layer.

It sees brush strokes and the sheen of plastic, which a network that is tuned to expressions has learnt to ignore. It
takes four times as long as that one, so it is asked only about doubtful faces.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emotionet_udf.faces.face import CROP_SIZE
from emotionet_udf.features.resnet18 import ResNet18
from emotionet_udf.imaging.picture import Pixels

PIXEL_STEP = 1 / 58  # of the deviation of ImageNet's pixels


def centred(grey: Pixels) -> NDArray[np.int8]:
    return (grey ^ 128).view(np.int8)


class SecondLook:
    """`arrays` is as in `ResNet18`, with head/weights and head/bias, which take `grain` to log odds."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self._arrays, self._layers = arrays, ResNet18(arrays, CROP_SIZE, PIXEL_STEP, neck=False)

    def __call__(self, grey: Pixels) -> float:
        """Return the log odds that a (192, 192) crop is of a drawing."""
        return float(self.grain(grey) @ self._arrays["head/weights"] + self._arrays["head/bias"])

    def grain(self, grey: Pixels) -> NDArray[np.float64]:
        """Return how much of each pattern a crop has, wherever it lies."""
        return np.asarray(np.sqrt(self._layers(centred(grey)).mean(axis=0)))

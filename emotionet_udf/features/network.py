"""A small network's opinion of a face, from the middle of the grey crop.

scripts/generate/make_network.py trains it. A file holds only its weights; the layers are laid out by the code.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from emotionet_udf.faces.face import CROP_SIZE
from emotionet_udf.features.resnet18 import ResNet18
from emotionet_udf.features.second_look import SecondLook
from emotionet_udf.imaging.picture import Pixels

SIDE, VIEW = 96, 140  # pixels of the input, and of the middle of the crop that it shows
INPUT_STEP = 1 / 32
SECOND = "second/"


class Opinion(NamedTuple):
    """(faces, labels) arrays."""

    labels: Sequence[str]
    log_odds: NDArray[np.float64]
    grades: NDArray[np.float64]  # an AU's intensity, supposing that it is present


def standardised(pixels: Pixels) -> NDArray[np.int8]:
    """Return (SIDE, SIDE) pixels in steps of `INPUT_STEP`, at one brightness and contrast for any skin or light."""
    mean, deviation = cv2.meanStdDev(pixels[SIDE // 6 : -SIDE // 6, SIDE // 6 : -SIDE // 6])
    gain = 0.8 / (deviation.item() + 8) / INPUT_STEP
    return np.asarray(cv2.addWeighted(pixels, gain, pixels, 0, -gain * mean.item(), dtype=cv2.CV_8S))


def view(grey: Pixels) -> NDArray[np.int8]:
    """Return the network's input for a crop."""
    margin = (CROP_SIZE - VIEW) // 2
    return standardised(np.asarray(cv2.resize(grey[margin:-margin, margin:-margin], (SIDE, SIDE))))


@dataclass(frozen=True, eq=False)
class Network:
    """`arrays` holds, by these names:

    seen: a short hash of each image that it was trained on.
    labels: the name of each thing that it scores, such as au12, happy, mouth or drawing.
    LAYER/...: the layers, as in `ResNet18`.
    head/weights, head/bias: from the last layer to each label's log odds, then to each label's grade.
    second/...: a `SecondLook`, if its labels had enough drawings.
    """

    arrays: Mapping[str, Any]

    @cached_property
    def labels(self) -> list[str]:
        return [str(label) for label in self.arrays["labels"]]

    @property
    def seen(self) -> NDArray[np.uint64]:
        return np.asarray(self.arrays["seen"], np.uint64)

    def __call__(self, greys: Sequence[Pixels]) -> Opinion:
        """Score (192, 192) crops."""
        scores = self.embed(greys) @ self._head + self.arrays["head/bias"]
        return Opinion(self.labels, *scores.reshape(len(greys), 2, len(self.labels)).transpose(1, 0, 2))

    def embed(self, greys: Sequence[Pixels]) -> NDArray[np.float64]:
        """Return the last layer, which says what each place of the face shows."""
        return np.array([self._layers(view(grey)) for grey in greys]).reshape(len(greys), len(self._head))

    @cached_property
    def second_look(self) -> SecondLook | None:
        own = {name.removeprefix(SECOND): values for name, values in self.arrays.items() if name.startswith(SECOND)}
        return SecondLook(own) if own else None

    @cached_property
    def _head(self) -> NDArray[np.float64]:
        return np.asarray(self.arrays["head/weights"], np.float64)

    @cached_property
    def _layers(self) -> ResNet18:
        return ResNet18(self.arrays, SIDE, INPUT_STEP, neck=True)

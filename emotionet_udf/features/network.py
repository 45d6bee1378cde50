"""A small network's opinion of a face: ResNet-18 up to its third stage, in whole numbers, on the grey crop.

scripts/generate/make_network.py trains it. A file holds only its weights; the layers are laid out here.
"""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from emotionet_udf.faces.face import CROP_SIZE
from emotionet_udf.features.graph import Graph, runs
from emotionet_udf.imaging.picture import Pixels
from emotionet_udf.imaging.stderr import stderr_to

SIDE, VIEW = 96, 140  # pixels of the input, and of the middle of the crop that it shows
INPUT_STEP = 1 / 32
BLOCKS = {
    f"layer{stage}.{number}": stage > 1 and not number for stage in (1, 2, 3) for number in (0, 1)
}  # if it halves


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
    LAYER/weights, LAYER/scales, LAYER/bias: a convolution, with int8 weights and one scale for each filter.
    LAYER/range: the least and the most that a convolution, or a block, gives.
    head/weights, head/bias: from the last layer to each label's log odds, then to each label's grade.
    """

    arrays: Mapping[str, Any]
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False)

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
        """Return the last layer, which says what each place of the face shows. One at a time is as fast as a batch."""
        with self._lock:
            levels = np.array(list(self._run(greys)), np.float64).reshape(len(greys), len(self._head))
        return (levels + 128) * (float(self.arrays["neck/range"][1]) / 255)

    def _run(self, greys: Sequence[Pixels]) -> Iterator[NDArray[np.int8]]:
        interpreter, given, taken = self._runtime
        for grey in greys:
            interpreter.set_tensor(given, runs(view(grey)))
            interpreter.invoke()
            yield interpreter.get_tensor(taken)

    @cached_property
    def _head(self) -> NDArray[np.float64]:
        return np.asarray(self.arrays["head/weights"], np.float64)

    @cached_property
    def _runtime(self) -> tuple[Any, int, int]:
        from ai_edge_litert.interpreter import Interpreter

        graph = Graph(self.arrays)
        given, x = graph.stem(SIDE, INPUT_STEP, "stem")
        x = graph.max_pool(x)
        for block, halves in BLOCKS.items():
            inner = graph.convolve(x, f"{block}.conv1", stride=1 + halves, relu=True)
            shortcut = graph.convolve(x, f"{block}.downsample", stride=2) if halves else x
            x = graph.add(graph.convolve(inner, f"{block}.conv2"), shortcut, block)
        taken = graph.convolve(x, "neck", relu=True)
        with stderr_to(os.devnull):  # LiteRT announces its kernels, and has no switch for that
            interpreter = Interpreter(model_content=graph.to_bytes(given, taken), num_threads=1)
            interpreter.allocate_tensors()
        return interpreter, given, taken

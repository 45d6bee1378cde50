"""ResNet-18 up to its third stage, in whole numbers, on a grey picture."""

import os
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emotionet_udf.features.graph import Graph, runs
from emotionet_udf.imaging.stderr import stderr_to

# Each block, and whether it halves the picture.
BLOCKS = {f"layer{stage}.{number}": stage > 1 and not number for stage in (1, 2, 3) for number in (0, 1)}


class ResNet18:
    """Takes (side, side) pixels in units of `step`. With `neck`, one more convolution follows the third stage.

    `arrays` holds, by these names:

    LAYER/weights, LAYER/scales, LAYER/bias: a convolution, with int8 weights and one scale for each filter.
    LAYER/range: the least and the most that a convolution, or a block, gives.
    """

    def __init__(self, arrays: Mapping[str, Any], side: int, step: float, neck: bool) -> None:
        from ai_edge_litert.interpreter import Interpreter

        graph = Graph(arrays)
        self._given, x = graph.stem(side, step, "stem")
        x = graph.max_pool(x)
        for block, halves in BLOCKS.items():
            inner = graph.convolve(x, f"{block}.conv1", stride=1 + halves, relu=True)
            shortcut = graph.convolve(x, f"{block}.downsample", stride=2) if halves else x
            x = graph.add(graph.convolve(inner, f"{block}.conv2"), shortcut, block)
        self._taken = graph.convolve(x, "neck", relu=True) if neck else x
        self._step = float(arrays["neck/range" if neck else f"{block}/range"][1]) / 255
        self._lock = threading.Lock()
        with stderr_to(os.devnull):  # LiteRT announces its kernels, and has no switch for that
            self._interpreter = Interpreter(model_content=graph.to_bytes(self._given, self._taken), num_threads=1)
            self._interpreter.allocate_tensors()

    def __call__(self, picture: NDArray[np.int8]) -> NDArray[np.float64]:
        """Return the last layer's (places, channels) values. One picture at a time is as fast as a batch."""
        with self._lock:
            self._interpreter.set_tensor(self._given, runs(picture))
            self._interpreter.invoke()
            levels = self._interpreter.get_tensor(self._taken)
        return np.asarray((levels.reshape(-1, levels.shape[-1]) + 128.0) * self._step)

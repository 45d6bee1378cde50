"""Lays out int8 convolutions as a LiteRT model, in memory. Its tensors are known by their numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MOST_FILTERS, _WIDEST_FILTER = 512, 7
_RUN = 8  # pixels


def runs(picture: NDArray[np.int8]) -> NDArray[np.int8]:
    """Return the pixels to the right of every second place of a padded picture, as if they were its channels.

    LiteRT multiplies several channels at once, so it takes five times as long over a picture that has only one.
    """
    side, margin = len(picture), _WIDEST_FILTER // 2
    padded = np.zeros((side + 2 * margin,) * 2, np.int8)
    padded[margin:-margin, margin:-margin] = picture
    words = np.ndarray((1, len(padded), side // 2, 1), np.int64, padded, strides=(0, len(padded), 2, _RUN))
    return words.copy().view(np.int8)


class Graph:
    """`arrays` is as in `ResNet18`. It comes from a file, so it is checked before native code sees it."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        from ai_edge_litert import schema_py_generated

        self._schema, self._arrays = schema_py_generated, arrays
        self._tensors: list[Any] = []
        self._operators: list[Any] = []
        self._codes: list[int] = []
        self._buffers = [self._schema.BufferT()]  # number 0 stands for "no data"

    def stem(self, side: int, step: float, layer: str) -> tuple[int, int]:
        """Return an input that takes the `runs` of a grey picture, and the picture's convolution at a stride of 2."""
        weights = self._weights(layer, channels=1)
        margin = (_WIDEST_FILTER - weights.shape[1]) // 2
        weights = np.pad(weights, [(0, 0), (margin, margin), (margin, margin + 1), (0, 0)]).transpose(0, 1, 3, 2)
        given = self._tensor((1, side + _WIDEST_FILTER - 1, side // 2, _RUN), step, 0)
        return given, self._convolve(given, layer, weights, (1, 2), side // 2, relu=True)

    def convolve(self, x: int, layer: str, stride: int = 1, relu: bool = False) -> int:
        _, side, _, channels = self._tensors[x].shape
        weights = self._weights(layer, channels)
        padded = self._pad(x, weights.shape[1] // 2)
        return self._convolve(padded, layer, weights, (stride, stride), side // stride, relu)

    def max_pool(self, x: int) -> int:
        """Take the most of 3 x 3 values that are not negative, at every second place."""
        side = self._tensors[x].shape[1]
        options = self._schema.Pool2DOptionsT(self._schema.Padding.VALID, 2, 2, 3, 3)
        return self._operate("MAX_POOL_2D", [self._pad(x, 1)], options, self._like(x, side // 2))

    def add(self, x: int, y: int, layer: str) -> int:
        """Return the sum, where it is positive."""
        if (shape := self._tensors[x].shape) != self._tensors[y].shape:
            raise ValueError(f"the block {layer} does not fit")
        options = self._schema.AddOptionsT(self._schema.ActivationFunctionType.RELU)
        return self._operate("ADD", [x, y], options, self._activation(shape, layer))

    def to_bytes(self, given: int, taken: int) -> bytes:
        import flatbuffers

        model, builder = self._schema.ModelT(version=3, buffers=self._buffers), flatbuffers.Builder(1 << 22)
        model.operatorCodes = [self._schema.OperatorCodeT(code, builtinCode=code) for code in self._codes]
        model.subgraphs = [self._schema.SubGraphT(self._tensors, [given], [taken], self._operators)]
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _weights(self, layer: str, channels: int) -> NDArray[np.int8]:
        weights, scales, bias = (self._arrays[f"{layer}/{name}"] for name in ("weights", "scales", "bias"))
        count, size = weights.shape[:2]
        fits = (weights.shape, scales.shape, bias.shape) == ((count, size, size, channels), (count,), (count,))
        if not (
            fits and weights.dtype == np.int8 and 0 < count <= _MOST_FILTERS and size % 2 and size <= _WIDEST_FILTER
        ):
            raise ValueError(f"the layer {layer} does not fit")
        return np.asarray(weights)

    def _convolve(
        self, x: int, layer: str, weights: NDArray[np.int8], strides: tuple[int, int], side: int, relu: bool
    ) -> int:
        """`strides` are across, then down, and `side` is that of the result."""
        scales, bias = self._arrays[f"{layer}/scales"], self._arrays[f"{layer}/bias"]
        steps = scales * self._tensors[x].quantization.scale[0]
        inputs = [
            x,
            self._tensor(weights.shape, scales, 0, weights),
            self._tensor(bias.shape, steps, 0, np.rint(bias / steps).clip(-(2**30), 2**30).astype("<i4")),
        ]
        options = self._schema.Conv2DOptionsT(self._schema.Padding.VALID, *strides, int(relu))
        return self._operate("CONV_2D", inputs, options, self._activation((1, side, side, len(weights)), layer))

    def _pad(self, x: int, margin: int) -> int:
        # LiteRT's own padding is lopsided at a stride of 2, where the network was trained with an even one.
        if not margin:
            return x
        margins = np.array([[0, 0], [margin, margin], [margin, margin], [0, 0]], "<i4")
        padded = self._like(x, self._tensors[x].shape[1] + 2 * margin)
        return self._operate("PAD", [x, self._tensor(margins.shape, 1, 0, margins)], self._schema.PadOptionsT(), padded)

    def _like(self, x: int, side: int) -> int:
        tensor = self._tensors[x]
        return self._tensor(
            (1, side, side, tensor.shape[3]), tensor.quantization.scale, tensor.quantization.zeroPoint[0]
        )

    def _activation(self, shape: Sequence[int], layer: str) -> int:
        low, high = map(float, self._arrays[f"{layer}/range"])
        if not -np.inf < low <= 0 < high < np.inf:
            raise ValueError(f"the layer {layer} has no range")
        step = (high - low) / 255
        return self._tensor(shape, step, -128 - round(low / step))

    def _tensor(self, shape: Sequence[int], steps: ArrayLike, zero: int, data: NDArray[Any] | None = None) -> int:
        scales = np.atleast_1d(np.asarray(steps, np.float32))
        if not (np.isfinite(scales) & (scales > 0)).all():
            raise ValueError("scales that are not positive numbers")
        tensor = self._schema.TensorT(list(shape), self._schema.TensorType.INT8)
        tensor.quantization = self._schema.QuantizationParametersT(scale=scales, zeroPoint=np.full(len(scales), zero))
        if data is not None:
            tensor.type, tensor.buffer = getattr(self._schema.TensorType, data.dtype.name.upper()), len(self._buffers)
            self._buffers.append(self._schema.BufferT(np.frombuffer(data.tobytes(), np.uint8)))
        self._tensors.append(tensor)
        return len(self._tensors) - 1

    def _operate(self, name: str, inputs: list[int], options: Any, output: int) -> int:
        if (code := getattr(self._schema.BuiltinOperator, name)) not in self._codes:
            self._codes.append(code)
        kind = getattr(self._schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self._operators.append(self._schema.OperatorT(self._codes.index(code), inputs, [output], kind, options))
        return output

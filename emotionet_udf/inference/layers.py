"""Reads a TFLite file as a few kinds of layer, each of which stands for several of its operators."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float32]

_TYPES = {0: "<f4", 1: "<f2"}  # by TFLite's numbers


@dataclass(frozen=True, eq=False)
class Layer:
    source: "Layer | None"  # None for the picture
    channels: int
    shortcut: "Layer | None" = None  # which is added to the first channels


@dataclass(frozen=True, eq=False, kw_only=True)
class Mix(Layer):
    """A convolution across channels: 1 x 1, or for the picture larger, with a stride of 2."""

    weights: Weights  # (channels, size, size, the source's channels)
    bias: Weights
    slopes: Weights  # of the activation, below zero
    filters: Weights | None  # (the source's channels, 9): a depthwise convolution that comes first
    first_tap: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Filter(Layer):
    """A depthwise 3 x 3 convolution. One with a stride of 1 ends up as part of a `Mix`."""

    weights: Weights  # (channels, 9)
    bias: Weights
    stride: int
    first_tap: int


class Pool(Layer):
    """The most of each square of two by two."""


class Enlarge(Layer):
    """A bilinear enlargement to twice the size."""


class ModelFile:
    """The layers and constants of one of MediaPipe's face networks, by the numbers of its tensors.

    It knows only what those networks do, and the tests compare the outcome with LiteRT's.
    """

    def __init__(self, path: Path) -> None:
        from ai_edge_litert.schema_py_generated import BuiltinOperator, ModelT

        self._model = ModelT.InitFromPackedBuf(path.read_bytes())
        names = {code: name for name, code in vars(BuiltinOperator).items() if name.isupper()}
        self._kinds = [names[max(code.builtinCode, code.deprecatedBuiltinCode)] for code in self._model.operatorCodes]
        self._graph = self._model.subgraphs[0]
        self._makers = {operator.outputs[0]: operator for operator in self._graph.operators}
        self._layers: dict[int, Layer | None] = {self._graph.inputs[0]: None}

    def layers(self, tensors: Sequence[int]) -> list[Layer]:
        return [self._made(tensor) for tensor in tensors]

    def convolution(self, tensor: int) -> tuple[Weights, Weights]:
        """Return the weights and the bias of the convolution that makes a tensor."""
        _, weights, bias = self._makers[tensor].inputs
        return self._constant(weights), self._constant(bias)

    def _kind(self, tensor: int) -> str | None:
        return self._kinds[self._makers[tensor].opcodeIndex] if tensor in self._makers else None

    def _made(self, tensor: int) -> Any:
        if tensor not in self._layers:
            self._layers[tensor] = self._read(tensor)
        return self._layers[tensor]

    def _read(self, tensor: int) -> Layer | None:
        kind, inputs, options = self._kind(tensor), self._makers[tensor].inputs, self._makers[tensor].builtinOptions
        source = self._made(inputs[0])
        match kind:
            case "PAD":  # the convolution or the sum that follows allows for it
                return source  # type: ignore[no-any-return]
            case "CONV_2D" | "DEPTHWISE_CONV_2D":
                layer = self._convolve(tensor, source)
            case "ADD":
                layer = replace(self._made(inputs[1]), shortcut=source)
            case "RELU":
                layer = replace(source, slopes=0 * source.slopes)
            case "PRELU":
                layer = replace(source, slopes=self._constant(inputs[1]).ravel())
            case "MAX_POOL_2D":
                layer = Pool(source, source.channels)
            case "RESIZE_BILINEAR":
                layer = Enlarge(source, source.channels)
            case _:
                raise NotImplementedError(f"the operator {kind}")
        if isinstance(layer, Mix) and getattr(options, "fusedActivationFunction", None):
            return replace(layer, slopes=0 * layer.slopes)
        return layer

    def _convolve(self, tensor: int, source: Layer | None) -> Layer:
        operator, (weights, bias) = self._makers[tensor], self.convolution(tensor)
        stride, size = operator.builtinOptions.strideH, weights.shape[1]
        first_tap = -1 if self._kind(operator.inputs[0]) == "PAD" else -((size - stride) // 2)
        if self._kind(tensor) == "DEPTHWISE_CONV_2D":
            return Filter(
                source, len(bias), weights=weights.reshape(9, -1).T, bias=bias, stride=stride, first_tap=first_tap
            )
        filters = None
        if isinstance(source, Filter) and source.stride == 1:
            source, filters, bias = source.source, source.weights, bias + weights[:, 0, 0] @ source.bias
        slopes = np.ones_like(bias)
        return Mix(source, len(bias), weights=weights, bias=bias, slopes=slopes, filters=filters, first_tap=first_tap)

    def _constant(self, number: int) -> Weights:
        while number in self._makers:  # which widens it, or fills in its zeros
            number = self._makers[number].inputs[0]
        tensor = self._graph.tensors[number]
        values = self._model.buffers[tensor.buffer].data.view(_TYPES[tensor.type]).astype(np.float32)
        if tensor.sparsity is None:
            return np.asarray(values.reshape(tensor.shape))
        rows = tensor.sparsity.dimMetadata[-1]
        counts = np.diff(rows.arraySegments.values.astype(int))
        weights = np.zeros((len(counts), tensor.shape[-1]), np.float32)
        weights[np.repeat(np.arange(len(counts)), counts), rows.arrayIndices.values] = values
        return weights.reshape(tensor.shape)

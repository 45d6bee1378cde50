"""Runs MediaPipe's face networks, which ship in `networks/`, with LiteRT."""

import os
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from emotionet_udf.imaging.picture import Floats, Pixels
from emotionet_udf.imaging.stderr import stderr_to

NETWORKS = Path(__file__).with_name("networks")
_FILE_IDENTIFIER = b"TFL3"
_LANES = 16  # floats in the widest vectors


class Network:
    """One network on one thread. `shape` is the (height, width) of its input, if not the model's own."""

    def __init__(self, model: bytes, low: float, shape: tuple[int, int] | None = None) -> None:
        from ai_edge_litert.interpreter import Interpreter

        with stderr_to(os.devnull):  # LiteRT announces its kernels, and has no switch for that
            self._interpreter = Interpreter(model_content=model, num_threads=1)
            given = self._interpreter.get_input_details()[0]["index"]
            if shape:
                self._interpreter.resize_tensor_input(given, (1, *shape, 3))
            self._interpreter.allocate_tensors()
        self._input = self._interpreter.tensor(given)
        self._outputs = [output["index"] for output in self._interpreter.get_output_details()]
        self._low, self._gain = low, (1 - low) / 255
        self._lock = threading.Lock()

    def __call__(self, rgb: Pixels) -> list[Floats]:
        """Return the outputs for (height, width, 3) pixels, which are scaled from `low` to 1."""
        with self._lock:
            cv2.addWeighted(rgb, self._gain, rgb, 0, self._low, self._input()[0], cv2.CV_32F)  # scales in one pass
            self._interpreter.invoke()
            return [self._interpreter.get_tensor(index)[0] for index in self._outputs]


@cache
def model_file(name: str) -> bytes:
    """Return a model by its path under `networks/`."""
    return (NETWORKS / f"{name}.tflite").read_bytes()


def with_outputs(model: bytes, tensors: Sequence[int]) -> bytes:
    """Return a model that also outputs these inner tensors, which the fast kernels would not keep otherwise."""
    parsed = _unpacked(model)
    parsed.subgraphs[0].outputs = [*parsed.subgraphs[0].outputs, *tensors]
    return _packed(parsed)


def with_whole_vectors(model: bytes) -> bytes:
    """Return short-range BlazeFace with channels of zeros added, so that its inner layers fill whole vectors.

    The outputs are the same. The kernels then load no vector across two lines of the cache, and most layers that only
    add channels drop out.
    """
    from ai_edge_litert.schema_py_generated import BuiltinOperator as Kind

    parsed = _unpacked(model)
    graph, kinds = parsed.subgraphs[0], [code.deprecatedBuiltinCode for code in parsed.operatorCodes]
    halves = {step.outputs[0]: step.inputs[0] for step in graph.operators if kinds[step.opcodeIndex] == Kind.DEQUANTIZE}
    heads = {step.inputs[0] for step in graph.operators if kinds[step.opcodeIndex] == Kind.RESHAPE}

    def widen(weights: int, *shape: int) -> None:
        stored = graph.tensors[halves[weights]]
        values = parsed.buffers[stored.buffer].data.view("<f2").reshape(stored.shape)
        values = np.pad(values, [(0, new - old) for new, old in zip(shape, values.shape, strict=True)])
        parsed.buffers[stored.buffer].data = values.ravel().view(np.uint8)
        stored.shape = graph.tensors[weights].shape = list(shape)

    kept, same = [], dict[int, int]()
    for step in graph.operators:
        kind, step.inputs = kinds[step.opcodeIndex], [same.get(tensor, tensor) for tensor in step.inputs]
        given, made = graph.tensors[step.inputs[0]].shape[-1], graph.tensors[step.outputs[0]]
        if kind not in (Kind.DEQUANTIZE, Kind.RESHAPE, Kind.CONCATENATION) and step.outputs[0] not in heads:
            made.shape = [*made.shape[:-1], -(-made.shape[-1] // _LANES) * _LANES]
        channels = made.shape[-1]
        if kind in (Kind.CONV_2D, Kind.DEPTHWISE_CONV_2D):
            size = graph.tensors[step.inputs[1]].shape[1]
            widen(step.inputs[1], channels if kind == Kind.CONV_2D else 1, size, size, given)
            widen(step.inputs[2], channels)
        elif kind == Kind.PAD and channels == given:
            same[step.outputs[0]] = step.inputs[0]
            continue
        elif kind == Kind.PAD:
            margins = np.array([0] * 7 + [channels - given], "<i4")
            parsed.buffers[graph.tensors[step.inputs[1]].buffer].data = margins.view(np.uint8)
        kept.append(step)
    graph.operators = kept
    return _packed(parsed)


def _unpacked(model: bytes) -> Any:
    from ai_edge_litert.schema_py_generated import ModelT

    return ModelT.InitFromPackedBuf(model)


def _packed(model: Any) -> bytes:
    import flatbuffers

    builder = flatbuffers.Builder(1 << 21)
    builder.Finish(model.Pack(builder), _FILE_IDENTIFIER)
    return bytes(builder.Output())


def with_scaled_enlargements(model: bytes, scale: tuple[float, float]) -> bytes:
    """Return a model whose bilinear enlargements give `scale` times their (height, width)."""
    from ai_edge_litert.schema_py_generated import Model

    # In place, as unpacking and packing the model for each shape of tile would add most of a second to every start.
    patched = bytearray(model)
    for buffer in _enlargement_sizes(model):
        size = Model.GetRootAs(patched).Buffers(buffer).DataAsNumpy().view("<i4")
        size[:] = (size * scale).round()
    return bytes(patched)


@cache
def _enlargement_sizes(model: bytes) -> set[int]:
    """Return the buffers that hold the sizes."""
    from ai_edge_litert.schema_py_generated import BuiltinOperator, Model

    root = Model.GetRootAs(model)
    graph = root.Subgraphs(0)
    kinds = [root.OperatorCodes(at).BuiltinCode() for at in range(root.OperatorCodesLength())]
    return {
        graph.Tensors(operator.Inputs(1)).Buffer()
        for operator in map(graph.Operators, range(graph.OperatorsLength()))
        if kinds[operator.OpcodeIndex()] == BuiltinOperator.RESIZE_BILINEAR
    }

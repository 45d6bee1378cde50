"""Runs MediaPipe's face networks, which ship in `networks/`, with LiteRT."""

import os
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import cv2

from emotionet_udf.imaging.picture import Floats, Pixels
from emotionet_udf.imaging.stderr import stderr_to

NETWORKS = Path(__file__).with_name("networks")
_FILE_IDENTIFIER = b"TFL3"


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
    import flatbuffers
    from ai_edge_litert.schema_py_generated import ModelT

    parsed = ModelT.InitFromPackedBuf(model)
    parsed.subgraphs[0].outputs = [*parsed.subgraphs[0].outputs, *tensors]
    builder = flatbuffers.Builder(2 * len(model))
    builder.Finish(parsed.Pack(builder), _FILE_IDENTIFIER)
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

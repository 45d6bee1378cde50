"""A network that is ready to run on pictures of any size: its weights are packed once, and each size gets a plan."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from emotionet_udf.inference.kernels import GROUP, PHASES, Step, compiled
from emotionet_udf.inference.layers import Enlarge, Filter, Layer, Mix, Pool, Weights
from emotionet_udf.inference.llvm import Cpu

MOST_SIDE = 256

# All networks work in the same memory, which then stays in the CPU's cache. Lengths are in floats.
_PICTURE = np.zeros(3 * MOST_SIDE * (MOST_SIDE + 1), np.uint8)
_SCRATCH, _MARGIN = 1 << 15, 1 << 9
_MEMORY = np.zeros(1 << 21, np.float32)
_MEMORY = _MEMORY[-_MEMORY.ctypes.data % 64 // 4 :]
_LOCK = threading.Lock()

_SPARSE = 0.5  # skipping zeros pays under this share of other weights


@dataclass(frozen=True)
class _Planes:
    """Where a layer's output lies in `_MEMORY`, laid out as `kernels` describes."""

    channels: int
    height: int
    width: int
    lanes: int
    start: int = 0

    @property
    def pitch(self) -> int:
        return self.width + 1

    @property
    def spacing(self) -> int:
        """An odd number of vectors, as planes a power of two apart would evict each other from the cache."""
        return ((self.height + 1) * self.pitch // self.lanes + 1 | 1) * self.lanes

    @property
    def tail(self) -> int:
        return self.spacing - self.height * self.pitch // self.lanes * self.lanes

    @property
    def first(self) -> int:
        return self.start + self.tail

    @property
    def end(self) -> int:
        return self.first + self.channels * self.spacing + self.lanes

    @property
    def address(self) -> int:
        return _address(_MEMORY[self.first :])


@dataclass(frozen=True)
class _Plan:
    steps: NDArray[np.int64]
    outputs: list[Weights]
    tables: list[NDArray[np.generic]]  # which the steps point to


class ConvNet:
    """The layers that lead to `outputs`, for pixels that are scaled from `low` to 1."""

    def __init__(self, outputs: Sequence[Layer], low: float, cpu: Cpu | None = None) -> None:
        self._kernels, self._outputs = compiled(cpu or Cpu.here()), outputs
        self._scaling = np.array([(1 - low) / 255, low], np.float32)
        self._weights: dict[Layer, tuple[str, Weights, Weights]] = {}
        self._plans: dict[tuple[int, ...], _Plan] = {}
        for layer in outputs:
            self._add(layer)

    def __call__(self, rgb: NDArray[np.uint8]) -> list[Weights]:
        """Return each output as (channels, height, width), for (height, width, 3) pixels."""
        with _LOCK:
            if rgb.shape not in self._plans:
                self._plans[rgb.shape] = self._plan(*rgb.shape)
            plan = self._plans[rgb.shape]
            _PICTURE[: rgb.size] = rgb.ravel()
            self._kernels.run(plan.steps.ctypes.data)
            return [output.copy() for output in plan.outputs]

    def _add(self, layer: Layer | None) -> None:
        """Pack the weights of a layer, after those of the layers that it needs."""
        if layer is not None and layer not in self._weights:
            self._add(layer.source)
            self._add(layer.shortcut)
            self._weights[layer] = _packed(layer)

    def _plan(self, height: int, width: int, colours: int) -> _Plan:
        if colours != 3 or not 0 < min(height, width) <= max(height, width) <= MOST_SIDE:
            raise ValueError(f"a network takes RGB pictures of up to {MOST_SIDE} pixels a side")
        lanes, layers = self._kernels.lanes, list(self._weights)
        last_use = {needed: at for at, layer in enumerate(layers) for needed in (layer.source, layer.shortcut)}
        last_use |= dict.fromkeys(self._outputs, len(layers))
        picture = _placed(_Planes(PHASES * colours, _half(height), _half(width), lanes), [])
        live: dict[Layer | None, _Planes] = {None: picture}
        steps = [self._step("split", _address(_PICTURE), picture, self._scaling)]
        tables: list[NDArray[np.generic]] = []
        for at, layer in enumerate(layers):
            source, (kernel, weights, filters) = live[layer.source], self._weights[layer]
            resize = {Filter: _half, Pool: _half, Enlarge: lambda side: 2 * side}.get(type(layer), int)
            channels = -(-layer.channels // GROUP) * GROUP if isinstance(layer, Mix) else layer.channels
            target = _placed(_Planes(channels, resize(source.height), resize(source.width), lanes), list(live.values()))
            step = self._step(kernel, source.address, target, weights)
            step = step._replace(source_pitch=source.pitch, source_spacing=source.spacing)
            if layer.shortcut:
                step = step._replace(shortcut=live[layer.shortcut].address, shortcut_channels=layer.shortcut.channels)
            if isinstance(layer, Filter):
                step = step._replace(first_tap=layer.first_tap)
            if isinstance(layer, Mix):
                tables.append(places := _places(layer, source))
                step = step._replace(
                    places=_address(places),
                    mask=_address(_mask(target.height, target.width, lanes)),
                    filters=_address(filters),
                    source_channels=len(filters),
                    source_spacing=source.spacing if layer.source else 1,
                    scratch=_address(_MEMORY),
                )
            steps.append(step)
            live = {needed: planes for needed, planes in (live | {layer: target}).items() if last_use[needed] > at}
        outputs = [_view(live[layer])[: layer.channels] for layer in self._outputs]
        return _Plan(np.array([len(steps), *(word for step in steps for word in step)], np.int64), outputs, tables)

    def _step(self, kernel: str, source: int, target: _Planes, weights: Weights) -> Step:
        shape = {name: getattr(target, name) for name in ("channels", "height", "pitch", "spacing", "tail")}
        return Step(self._kernels.addresses[kernel], source, target.address, _address(weights), **shape)


def _address(array: NDArray[np.generic]) -> int:
    return int(array.ctypes.data)


def _half(side: int) -> int:
    if side % 2:
        raise ValueError("a side of the picture cannot be halved as often as the network needs")
    return side // 2


def _placed(planes: _Planes, others: list[_Planes]) -> _Planes:
    """Return planes at the lowest place in memory that has room."""
    start = _SCRATCH + _MARGIN
    for other in sorted(others, key=lambda other: other.start):
        if start + planes.end > other.start:
            start = other.end
    if start + planes.end + _MARGIN > len(_MEMORY) or planes.channels * 4 * planes.lanes > _SCRATCH:
        raise ValueError("the network does not fit in its memory")
    return _Planes(planes.channels, planes.height, planes.width, planes.lanes, start)


def _view(planes: _Planes) -> Weights:
    shape, strides = (planes.channels, planes.height, planes.width), (4 * planes.spacing, 4 * planes.pitch, 4)
    return as_strided(_MEMORY[planes.first :], shape, strides)


@cache
def _mask(height: int, width: int, lanes: int) -> Weights:
    places = np.arange(height * (width + 1) + lanes)
    return ((places % (width + 1) < width) & (places < height * (width + 1))).astype(np.float32)


def _places(layer: Mix, source: _Planes) -> NDArray[np.int32]:
    """Return the plane of each term of a mix. For the picture, return how many floats away its tap lies."""
    if layer.source:
        return np.arange(layer.weights.shape[3], dtype=np.int32)
    y, x, colour = np.indices(layer.weights.shape[1:], np.int32).reshape(3, -1)
    (y, lower), (x, right) = np.divmod(y + layer.first_tap, 2), np.divmod(x + layer.first_tap, 2)
    return np.asarray((6 * lower + 3 * right + colour) * source.spacing + y * source.pitch + x, np.int32)


def _packed(layer: Layer) -> tuple[str, Weights, Weights]:
    """Return a layer's kernel, and its `weights` and `filters` as that reads them."""
    none = np.zeros(0, np.float32)
    if isinstance(layer, Filter):
        return "halve", np.column_stack([layer.weights, layer.bias]).ravel(), none
    if not isinstance(layer, Mix):
        return "pool" if isinstance(layer, Pool) else "enlarge", none, none
    table = np.column_stack([layer.bias, layer.slopes, layer.weights.reshape(layer.channels, -1)])
    table = np.concatenate([table, np.zeros((-layer.channels % GROUP, table.shape[1]), np.float32)])
    weights, used = table[:, 2:], table[:, 2:] != 0
    sparse = bool(layer.source and used.mean() < _SPARSE)
    counts = used.sum(axis=1) if sparse else np.full(len(table), weights.shape[1])
    groups = np.argsort(counts, kind="stable").reshape(-1, GROUP)  # a group has as many terms as its fullest channel
    terms = weights[groups].transpose(0, 2, 1)
    if sparse:
        planes = np.argsort(terms == 0, axis=1, kind="stable")
        terms = np.concatenate([np.take_along_axis(terms, planes, 1), planes.astype(np.int32).view(np.float32)], axis=2)
    lengths = counts[groups[:, -1]]
    numbers = np.column_stack([lengths, groups]).astype(np.int32).view(np.float32)
    heads = np.column_stack([numbers, table[groups, 0], table[groups, 1]])
    parts = [
        part for head, some, length in zip(heads, terms, lengths, strict=True) for part in (head, some[:length].ravel())
    ]
    return (
        "sparse" if sparse else "dense",
        np.concatenate(parts),
        none if layer.filters is None else layer.filters.copy("C"),
    )

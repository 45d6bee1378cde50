"""The loops of a network's layers, written once for vectors of any width.

Each channel is a plane of its own, and a vector holds neighbouring pixels of one. A row ends in one zero and a plane in
a row of them, so a plane is one run of floats in which every pixel has its eight neighbours. A kernel may read some way
beyond a plane, and write zeros a little beyond it.
"""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from emotionet_udf.inference.llvm import INTEGER, POINTER, Cpu, Function, Library, Value

GROUP = 4  # output channels that are summed at once
PHASES = 4  # the pixels of a square of two by two


class Step(NamedTuple):
    """A call of a kernel, as 64-bit words. The first nine are addresses, and lengths are in floats."""

    kernel: int
    source: int
    target: int
    weights: int = 0
    filters: int = 0  # of a depthwise convolution before a mix: nine weights for each channel
    scratch: int = 0  # room for a tile of each filtered plane
    places: int = 0  # of the terms of a dense mix, in `source_spacing`s
    shortcut: int = 0  # planes that are added to the target's first
    mask: int = 0  # a plane of ones where the target has pixels
    source_pitch: int = 0  # from row to row
    source_spacing: int = 0  # from plane to plane
    source_channels: int = 0  # that `filters` are for
    shortcut_channels: int = 0
    channels: int = 0  # the rest describe the target
    height: int = 0
    pitch: int = 0
    spacing: int = 0
    tail: int = 0  # whole vectors at a plane's end that hold all its closing zeros
    first_tap: int = 0  # of a halving filter: -1 or 0


_ADDRESSES = 9


class Kernels:
    """All kernels, compiled for one CPU."""

    def __init__(self, cpu: Cpu) -> None:
        self.lanes = cpu.lanes
        tiles = (4, 2, 1) if cpu.registers > 16 else (3, 1)  # a tile takes `GROUP` registers for each vector
        kernels: dict[str, Callable[[_Kernel], None]] = {
            "split": _split,
            "dense": partial(_mix, tiles=tiles, sparse=False),
            "sparse": partial(_mix, tiles=tiles, sparse=True),
            "halve": _halve,
            "pool": _pool,
            "enlarge": _enlarge,
        }
        functions = [_Kernel(name, cpu.lanes) for name in kernels]
        for function in functions:
            kernels[function.name](function)
        self._library = Library([*functions, _run(cpu.lanes)], cpu)
        self.addresses = {name: self._library.address(name) for name in kernels}
        # Takes the address of a count of steps, which the steps follow.
        self.run: Callable[[int], None] = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._library.address("run"))


@cache
def compiled(cpu: Cpu) -> Kernels:
    return Kernels(cpu)


class _Kernel(Function):
    """A function of a `Step`."""

    def __getitem__(self, field: str) -> Value:
        at = Step._fields.index(field)
        return self.load(self.argument + 2 * at, POINTER if at < _ADDRESSES else INTEGER)

    def clear_tails(self) -> None:
        """Write the zeros between the target's planes, and before the first."""
        target, spacing, tail, zero = self["target"], self["spacing"], self["tail"], self.constant(0)

        def clear(channel: Value) -> None:
            start = target + channel * spacing - tail
            self.loop(0, tail, self.lanes, lambda at: self.store(zero, start + at))

        self.loop(0, self["channels"] + 1, 1, clear)

    def by_rows(self, body: Callable[[Value, Value, Value], None], step: int) -> None:
        """Loop over the target's rows and every `step`th column. `body` takes a row, a column and its place."""
        pitch = self["pitch"]

        def row(y: Value) -> None:
            self.loop(0, pitch, step, lambda x: body(y, x, y * pitch + x))

        self.loop(0, self["height"], 1, row)

    def within(self, x: Value, width: Value, vector: Value) -> Value:
        """Return a vector that starts at column `x`, with zeros from column `width` on."""
        return self.select(self.is_before(x, width), vector, self.constant(0))

    def is_before(self, x: Value, column: Value | int) -> Value:
        left = self.write("float", f"sitofp {self.value(column) - x} to float")
        one = self.write("<1 x float>", f"bitcast {left} to <1 x float>")
        return self.constant(*range(self.lanes)) < self.shuffle(one, one, [0] * self.lanes)

    def evens_and_odds(self, at: Value) -> tuple[Value, Value]:
        first, second = self.load(at), self.load(at + self.lanes)
        evens, odds = (self.shuffle(first, second, range(start, 2 * self.lanes, 2)) for start in (0, 1))
        return evens, odds


def _run(lanes: int) -> Function:
    code, words = Function("run", lanes), 2 * len(Step._fields)

    def call(number: Value) -> None:
        step = code.argument + (number * words + 2)
        code.call(code.load(step, POINTER), step)

    code.loop(0, code.load(code.argument, INTEGER), 1, call)
    return code


def _split(code: _Kernel) -> None:
    """Deal RGB bytes into half-size planes, one for each phase and colour. `weights` are a gain and an offset."""
    source, target, spacing, width = code["source"], code["target"], code["spacing"], code["pitch"] - 1
    gain, offset = code.spread(code["weights"]), code.spread(code["weights"] + 1)

    def deal(y: Value, x: Value, place: Value) -> None:
        for lower in 0, 1:
            at = code.write(POINTER, f"getelementptr i8, {source}, {((y * 2 + lower) * width + x) * 6}")
            pixels = code.load(at, f"<{6 * code.lanes} x i8>")
            for byte in range(6):
                some = code.shuffle(pixels, pixels, range(byte, 6 * code.lanes, 6))
                scaled = code.multiply_add(code.write(code.vector, f"uitofp {some} to {code.vector}"), gain, offset)
                code.store(code.within(x, width, scaled), target + (spacing * (6 * lower + byte) + place))

    code.clear_tails()
    code.by_rows(deal, code.lanes)


def _mix(code: _Kernel, tiles: tuple[int, ...], sparse: bool) -> None:
    """Filter each plane if there are `filters`, and take weighted sums of the planes. A tile stays in the cache."""
    source, scratch, filtered = code["source"], code["scratch"], code.value(0) < code["source_channels"]
    end, at = code["height"] * code["pitch"], code.value(0)

    def mix(place: Value, tile: int) -> None:
        _filter(code, source + place, scratch, tile)
        planes = code.select(filtered, scratch, source + place)
        spacing = code.select(filtered, code.value(tile * code.lanes), code["source_spacing"])
        _sum(code, planes, spacing, place, tile, sparse)

    code.clear_tails()
    for tile in tiles:
        (at,) = code.loop(at, end - (tile - 1) * code.lanes, tile * code.lanes, partial(mix, tile=tile))


def _filter(code: _Kernel, source: Value, target: Value, tile: int) -> None:
    """Apply a 3 x 3 filter to a tile of each plane. Its columns are summed apart and then shifted, to save loads."""
    filters, pitch, spacing, lanes = code["filters"], code["source_pitch"], code["source_spacing"], code.lanes

    def plane(channel: Value) -> None:
        sums: dict[tuple[int, int], Value] = {}
        taps, middle = filters + channel * 9, source + channel * spacing
        for dy, row in enumerate((middle - pitch, middle, middle + pitch)):
            pixels = {at: code.load(row + at * lanes) for at in range(-1, tile + 1)}
            for dx in -1, 0, 1:
                weight = code.spread(taps + (3 * dy + dx + 1))
                for at in range(min(dx, 0), tile + max(dx, 0)):
                    sums[dx, at] = code.multiply_add(pixels[at], weight, sums.get((dx, at)))
        for at in range(tile):
            left = code.shuffle(sums[-1, at - 1], sums[-1, at], range(lanes - 1, 2 * lanes - 1))
            right = code.shuffle(sums[1, at], sums[1, at + 1], range(1, lanes + 1))
            code.store(left + right + sums[0, at], target + channel * (tile * lanes) + at * lanes)

    code.loop(0, code["source_channels"], 1, plane)


def _sum(code: _Kernel, planes: Value, source_spacing: Value, place: Value, tile: int, sparse: bool) -> None:
    """Write a tile of every channel, a `GROUP` at a time.

    For each group, `weights` has its number of terms, its channels, their biases, their slopes below zero, and the
    terms. A term is a weight for each channel. In a sparse mix, the plane that each weight is for follows them.
    """
    target, shortcut, mask = code["target"] + place, code["shortcut"] + place, code["mask"] + place
    spacing, shortcuts, places, zero = code["spacing"], code["shortcut_channels"], code["places"], code.constant(0)
    nothing = code["target"] - code["tail"]  # one vector of zeros
    offsets = range(0, tile * code.lanes, code.lanes)

    def add_term(number: Value, term: Value, *totals: Value) -> list[Value]:
        def pixels_of(index: Value) -> list[Value]:
            plane = planes + code.integer(index) * source_spacing
            return [code.load(plane + offset) for offset in offsets]

        shared, sums = None if sparse else pixels_of(places + number), iter(totals)
        following = [term + (2 * GROUP if sparse else GROUP)]
        for row in range(GROUP):
            weight, pixels = code.spread(term + row), shared or pixels_of(term + (GROUP + row))
            following += [code.multiply_add(vector, weight, next(sums)) for vector in pixels]
        return following

    def group(_: Value, head: Value) -> list[Value]:
        starts = []
        for row in range(GROUP):
            channel, bias = code.integer(head + (1 + row)), code.spread(head + (1 + GROUP + row))
            added = shortcut + channel * spacing
            starts += [bias + code.load(code.select(channel < shortcuts, added + at, nothing)) for at in offsets]
        _, following, *totals = code.loop(0, code.integer(head), 1, add_term, head + (1 + 3 * GROUP), *starts)
        kept = [code.load(mask + at) for at in offsets]
        for row in range(GROUP):
            plane, slope = target + code.integer(head + (1 + row)) * spacing, code.spread(head + (1 + 2 * GROUP + row))
            for at, total, keep in zip(offsets, totals[row * tile :], kept, strict=False):
                code.store(code.select(total < zero, total * slope, total) * keep, plane + at)
        return [following]

    code.loop(0, code["channels"], GROUP, group, code["weights"])


def _each_plane(code: _Kernel, body: Callable[[Value, Value, Value], None]) -> None:
    """Call `body` with each channel, and its planes in the source and the target."""
    source, source_spacing, target, spacing = code["source"], code["source_spacing"], code["target"], code["spacing"]
    code.clear_tails()
    code.loop(0, code["channels"], 1, lambda at: body(at, source + at * source_spacing, target + at * spacing))


def _halve(code: _Kernel) -> None:
    """Apply a 3 x 3 filter at every second row and column. `weights` has nine and a bias for each channel."""
    weights, pitch, width, first = code["weights"], code["source_pitch"], code["pitch"] - 1, code["first_tap"]

    def plane(channel: Value, source: Value, target: Value) -> None:
        *taps, bias = (code.spread(weights + channel * 10 + at) for at in range(10))
        corner = source + first * (pitch + 1)

        def vector(y: Value, x: Value, place: Value) -> None:
            total = bias
            for dy in range(3):
                at = corner + ((y * 2 + dy) * pitch + x * 2)
                evens, odds = code.evens_and_odds(at)
                next_evens = code.shuffle(evens, code.spread(at + 2 * code.lanes), range(1, code.lanes + 1))
                for pixels, tap in zip((evens, odds, next_evens), taps[3 * dy :], strict=False):
                    total = code.multiply_add(pixels, tap, total)
            code.store(code.within(x, width, total), target + place)

        code.by_rows(vector, code.lanes)

    _each_plane(code, plane)


def _pool(code: _Kernel) -> None:
    """Take the most of each square of two by two."""
    pitch, width = code["source_pitch"], code["pitch"] - 1

    def most(one: Value, other: Value) -> Value:
        return code.select(other < one, one, other)

    def plane(_: Value, source: Value, target: Value) -> None:
        def vector(y: Value, x: Value, place: Value) -> None:
            upper = source + (y * pitch + x) * 2
            total = most(most(*code.evens_and_odds(upper)), most(*code.evens_and_odds(upper + pitch)))
            code.store(code.within(x, width, total), target + place)

        code.by_rows(vector, code.lanes)

    _each_plane(code, plane)


def _enlarge(code: _Kernel) -> None:
    """Double the size bilinearly, with the edge repeated, and add the shortcut."""
    pitch, width, last_row = code["source_pitch"], code["pitch"] - 1, code["height"] - 1
    shortcut, spacing, near, far = code["shortcut"], code["spacing"], code.constant(0.75), code.constant(0.25)

    def halved(number: Value) -> Value:
        return code.write(INTEGER, f"ashr {number}, 1")

    def plane(channel: Value, source: Value, target: Value) -> None:
        def vector(y: Value, x: Value, place: Value) -> None:
            # A pixel lies between the two that its neighbours come from, and nearer to the one that it shares.
            beside = y + (y - halved(y) * 2) * 2 - 1
            beside = code.select(beside < 0, y, code.select(last_row < beside, y, beside))
            own, other = (code.load(source + (halved(row) * pitch + halved(x) - 1)) for row in (y, beside))
            row = code.multiply_add(own, near, other * far)
            shared = code.shuffle(row, row, [1 + lane // 2 for lane in range(code.lanes)])
            outer = code.shuffle(row, row, [lane // 2 + lane % 2 * 2 for lane in range(code.lanes)])
            outer = code.select(code.is_before(x, 1), shared, code.select(code.is_before(x, width - 1), outer, shared))
            total = code.multiply_add(
                outer, far, code.multiply_add(shared, near, code.load(shortcut + (channel * spacing + place)))
            )
            code.store(code.within(x, width, total), target + place)

        code.by_rows(vector, code.lanes)

    _each_plane(code, plane)

"""Writes functions over vectors of floats as LLVM's text, and compiles them in memory."""

import itertools
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

INTEGER, POINTER = "i64", "ptr"


@dataclass(frozen=True)
class Cpu:
    """A processor, by LLVM's names for it and for its features."""

    name: str
    features: tuple[str, ...]

    @classmethod
    @cache
    def here(cls) -> "Cpu":
        from llvmlite import binding

        return cls(binding.get_host_cpu_name(), tuple(binding.get_host_cpu_features().flatten().split(",")))

    @property
    def lanes(self) -> int:
        """The floats in a vector."""
        return 16 if "+avx512f" in self.features else 8 if "+avx" in self.features else 4

    @property
    def registers(self) -> int:
        return 16 if "+sse2" in self.features and "+avx512f" not in self.features else 32


@dataclass(frozen=True)
class Value:
    """An integer, a pointer or a vector. Arithmetic on it writes instructions. A pointer steps by four bytes."""

    code: "Function"
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __add__(self, other: "Value | int") -> "Value":
        if self.type == POINTER:
            return self.code.write(POINTER, f"getelementptr float, {self}, {self.code.value(other)}")
        return self._with("add", other)

    def __sub__(self, other: "Value | int") -> "Value":
        return self + other * -1

    def __mul__(self, other: "Value | int") -> "Value":
        return self._with("mul", other)

    def __lt__(self, other: "Value | int") -> "Value":
        name = self.code.value(other).name
        if self.type == self.code.vector:
            return self.code.write(self.type.replace("float", "i1"), f"fcmp olt {self}, {name}")
        return self.code.write("i1", f"icmp slt {self}, {name}")

    def _with(self, operation: str, other: "Value | int") -> "Value":
        prefix = "f" if self.type == self.code.vector else ""
        return self.code.write(self.type, f"{prefix}{operation} {self}, {self.code.value(other).name}")


class Function:
    """A function of one pointer, `argument`."""

    def __init__(self, name: str, lanes: int) -> None:
        self.name, self.lanes, self.vector = name, lanes, f"<{lanes} x float>"
        self.argument = Value(self, POINTER, "%argument")
        self._lines, self._block, self._numbers = ["entry:"], "entry", itertools.count()

    def __str__(self) -> str:
        return "\n".join([f"define void @{self.name}({self.argument}) nounwind {{", *self._lines, "ret void }"])

    def write(self, type: str, instruction: str) -> Value:
        result = Value(self, type, f"%v{next(self._numbers)}")
        self._lines.append(f"{result.name} = {instruction}")
        return result

    def value(self, value: Value | int) -> Value:
        return value if isinstance(value, Value) else Value(self, INTEGER, str(value))

    def constant(self, *floats: float) -> Value:
        """Return a vector that repeats these numbers."""
        exact = (
            struct.pack(">d", float(number)).hex() for number in itertools.islice(itertools.cycle(floats), self.lanes)
        )
        return Value(self, self.vector, f"<{', '.join(f'float 0x{number}' for number in exact)}>")

    def load(self, at: Value, type: str | None = None) -> Value:
        """Return the vector, or what else is, at an address."""
        return self.write(type or self.vector, f"load {type or self.vector}, {at}, align 1")

    def integer(self, at: Value) -> Value:
        return self.write(INTEGER, f"sext {self.load(at, 'i32')} to {INTEGER}")

    def spread(self, at: Value) -> Value:
        """Return the float at an address in every lane."""
        one = self.load(at, "<1 x float>")
        return self.shuffle(one, one, [0] * self.lanes)

    def store(self, vector: Value, at: Value) -> None:
        self._lines.append(f"store {vector}, {at}, align 4")

    def call(self, function: Value, argument: Value) -> None:
        self._lines.append(f"call void {function.name}({argument})")

    def multiply_add(self, one: Value, other: Value, total: Value | None) -> Value:
        if total is None:
            return one * other
        return self.write(self.vector, f"call {self.vector} @llvm.fmuladd.v{self.lanes}f32({one}, {other}, {total})")

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        return self.write(chosen.type, f"select {condition}, {chosen}, {otherwise}")

    def shuffle(self, first: Value, second: Value, lanes: Iterable[int]) -> Value:
        """Return these lanes of two vectors that are laid end to end."""
        order = ", ".join(f"i32 {lane}" for lane in lanes)
        type = f"<{self.lanes} x {first.type.split()[-1]}"
        return self.write(type, f"shufflevector {first}, {second}, <{self.lanes} x i32> <{order}>")

    def loop(
        self,
        start: Value | int,
        stop: Value | int,
        step: Value | int,
        body: Callable[..., Sequence[Value] | None],
        *carried: Value,
    ) -> list[Value]:
        """Write a loop over a range. `body` takes the index and the carried values, and returns the next of those.

        Return the index at which it stopped, and the carried values.
        """
        first = [self.value(start), *carried]
        label, entry = f"loop{next(self._numbers)}", self._block
        now = [Value(self, value.type, f"%{label}.{at}") for at, value in enumerate(first)]
        self._branch(first[0] < stop, label, label)
        top = len(self._lines)
        following = body(*now) or []
        following = [now[0] + step, *following]
        ways = [
            f"phi {a.type} [{a.name}, %{entry}], [{b.name}, %{self._block}]"
            for a, b in zip(first, following, strict=True)
        ]
        self._lines[top:top] = [f"{value.name} = {phi}" for value, phi in zip(now, ways, strict=True)]
        self._branch(following[0] < stop, label, f"{label}.end")
        return [self.write(value.type, phi) for value, phi in zip(now, ways, strict=True)]

    def _branch(self, repeat: Value, loop: str, then: str) -> None:
        self._lines += [f"br {repeat}, label %{loop}, label %{loop}.end", f"{then}:"]
        self._block = then


class Library:
    """Compiled functions, which last as long as this object."""

    def __init__(self, functions: Sequence[Function], cpu: Cpu) -> None:
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        vector = functions[0].vector
        declared = f"declare {vector} @llvm.fmuladd.v{cpu.lanes}f32({vector}, {vector}, {vector})"
        module = binding.parse_assembly("\n".join([declared, *map(str, functions)]))
        module.verify()
        machine = binding.Target.from_default_triple().create_target_machine(cpu.name, ",".join(cpu.features), jit=True)
        self._engine = binding.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))

"""A graph under construction, and what is known about each of its values.

A rule is a function that takes operands from the graph and adds a line or a few. Two facts about
each value keep false alarms out: a bound on its magnitude, and whether it is exact. Only exact
values reach a discontinuous operator, and only bounded ones a steep operator.
"""

import math
import re
from collections.abc import Callable, Sequence
from random import Random

from orchestrator.generate import tensors
from orchestrator.generate.builder import Builder, Shape, Value

# Binds a name to an expression, and gives its shape and dtype. Only the worker has torch for that.
Evaluate = Callable[[str, str], tuple[Shape, str]]

FLOAT = ("float32",)
WIDE_INTEGERS = ("int64", "int32")
NUMBERS = FLOAT + WIDE_INTEGERS
NARROW_INTEGERS = ("int8", "uint8")
OTHER_FLOATS = ("float16", "float64")
ANY = (*NUMBERS, "bool", *NARROW_INTEGERS, *OTHER_FLOATS)

SIDES = (1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 17)  # 9 and 17 leave a tail after a vector
INPUT_ELEMENTS = 600
OPERAND_ELEMENTS = 2_000
OPERAND_RANK = 5
OPERAND_BOUND = 40.0


class Graph(Builder):
    def __init__(self, random: Random, evaluate: Evaluate) -> None:
        super().__init__(random)
        self.evaluate = evaluate

    def end_after(self, size: int) -> None:
        """The last rule may have added more lines than fit. Any beginning of a graph is a graph."""
        del self.lines[size:]
        assignments = dict(line.split(" = ", 1) for line in self.lines)
        used = set(re.findall(r"\b[vxwb]\d+\b", " ".join(assignments.values())))
        self.outputs = [name for name in assignments if name not in used]
        for table in (self.inputs, self.parameters, self.buffers):
            for name in table.keys() - used:
                del table[name]

    def optional(self, text: str, probability: float = 0.2) -> str:
        """An optional argument. It is rare so that one bug in it does not mask most graphs."""
        return f", {text}" if self.chance(probability) else ""

    def dim(self, value: Value) -> int:
        return self.maybe_negative(self.random.randrange(value.rank), value.rank)

    def maybe_negative(self, index: int, length: int, negative: float = 0.3) -> int:
        """An index, at times counted from the end."""
        return index - length if self.chance(negative) else index

    def add(self, expression: str, bound: float, exact: bool = False) -> Value:
        """Append a line. It runs once, for its shape and dtype; no choice looks at its numbers."""
        value = self._value(self.assign(expression), expression, bound, exact)
        self.lines[-1] += f"  # {value.dtype}{list(value.shape)}"
        # Rounding noise is judged by the dtype of the output, so it must not change its dtype.
        comparable = value.exact or value.dtype == "float32"
        if comparable and value.elements <= OPERAND_ELEMENTS and value.rank <= OPERAND_RANK:
            self.values.append(value)
        return value

    def move(self, expression: str, *sources: Value, fill: float = 0) -> Value:
        """Append a line that only selects or rearranges elements, and so adds no noise."""
        bound = max(abs(fill), *(source.bound for source in sources))
        return self.add(expression, bound, all(source.exact for source in sources))

    def operand(
        self,
        dtypes: Sequence[str] = FLOAT,
        *,
        exact: bool = False,
        least_rank: int = 1,
        bound: float = OPERAND_BOUND,
    ) -> Value:
        """An operand, most often the newest that fits, or else a new input."""
        fitting = [
            value
            for value in self.values
            if value.dtype in dtypes and value.rank >= least_rank and (value.exact or not exact)
        ]
        # A value of one or two elements would hide a mix-up of places.
        fitting = [value for value in fitting if value.elements > 2] or fitting
        if not fitting or self.chance(0.04):
            dtype = dtypes[0] if self.chance(0.5) else self.one_of(*dtypes)
            return self._bounded(self.input(self._input_shape(least_rank), dtype), bound)
        return self._bounded(fitting[-1] if self.chance(0.7) else self.one_of(*fitting), bound)

    def operand_of_rank(self, rank: int) -> Value:
        """A float operand, brought to this rank."""
        value = self.operand(least_rank=max(1, rank - 1))
        if value.rank > rank:
            return self.move(f"{value}.flatten(0, {value.rank - rank})", value)
        if value.rank < rank:
            return self.move(f"{value}.unsqueeze({self.between(0, 1)})", value)
        return value

    def broadcastable(
        self, value: Value, dtype: str | None = None, *, exact: bool = False
    ) -> Value:
        """An operand that broadcasts to the shape of `value`."""
        dtype = dtype or value.dtype

        def fits(other: Value) -> bool:
            is_usable = other.bound <= OPERAND_BOUND and (other.exact or not exact)
            is_alike = other.dtype == dtype and _broadcasts(other.shape, value.shape)
            return other != value and is_usable and is_alike

        if found := self.reuse(fits):
            return found
        kept = value.shape[self.between(0, value.rank) if self.chance(0.3) else 0 :]
        shape = tuple(1 if self.chance(0.25) else side for side in kept)
        if dtype == "float32" and shape and self.chance(0.4):
            return self.weight(shape)
        return self.input(shape, dtype)

    def input(self, shape: Shape, dtype: str = "float32") -> Value:
        expression, bound = self._contents(shape, dtype)
        value = self._value(self.add_input(expression), expression, bound)
        # At the front, so that the newest line stays the likeliest operand.
        self.values.insert(0, value)
        return value

    def weight(self, shape: Shape, fan_in: int = 1) -> Value:
        scale = round(1 / math.sqrt(fan_in), 2) or 0.01
        expression = tensors.uniform(shape, -scale, scale)
        return self._value(self.add_parameter(expression), expression, scale)

    def buffer(self, expression: str, bound: float) -> Value:
        return self._value(self.add_buffer(expression), expression, bound)

    def _value(self, name: str, expression: str, bound: float, exact: bool = True) -> Value:
        shape, dtype = self.evaluate(name, expression)
        return Value(name, shape, dtype, bound, exact or "float" not in dtype)

    def _bounded(self, value: Value, bound: float) -> Value:
        if value.bound <= bound:
            return value
        # Only a clamp keeps a value exact.
        if not value.exact and self.chance(0.5):
            return self.add(f"torch.tanh({value})", 1)
        most = int(min(bound, 5))
        least = 0 if value.dtype == "uint8" else -most
        return self.add(f"{value}.clamp({least}, {most})", most, value.exact)

    def _input_shape(self, least_rank: int) -> Shape:
        rank = max(least_rank, self.one_of(1, 2, 2, 3, 3, 4, 4, 4))
        while True:
            shape = tuple(self.one_of(*SIDES) for _ in range(rank))
            if 4 <= math.prod(shape) <= INPUT_ELEMENTS:
                return shape

    def _contents(self, shape: Shape, dtype: str) -> tuple[str, float]:
        if dtype == "bool":
            return tensors.booleans(shape), 1
        if "int" in dtype:
            return tensors.integers(shape, 0 if dtype == "uint8" else -9, 9, dtype), 9
        cast = "" if dtype == "float32" else f".to(torch.{dtype})"
        if self.chance(0.3):  # quarters bring ties, zeros and halves
            return f"{tensors.integers(shape, -12, 12)}.div(4){cast}", 3
        return f"{tensors.uniform(shape, -2, 2)}{cast}", 2


Rules = dict[Callable[[Graph], None], float]  # each rule with its weight


def _broadcasts(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(side in (1, wanted) for side, wanted in pairs)

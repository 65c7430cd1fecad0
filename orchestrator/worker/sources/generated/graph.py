"""A graph under construction, and what is known about each of its values.

A rule is a function that takes operands from the graph and adds a line or a few. Two facts about
each value keep false alarms out: a bound on its magnitude, and whether it is exact. Only exact
values reach a discontinuous operator, and only bounded ones a steep operator.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

T = TypeVar("T")
Shape = tuple[int, ...]

FLOAT = ("float32",)
INTEGERS = ("int64", "int32")
NUMBERS = FLOAT + INTEGERS
NARROW_INTEGERS = ("int8", "uint8")
OTHER_FLOATS = ("float16", "float64")
ANY = (*NUMBERS, "bool", *NARROW_INTEGERS, *OTHER_FLOATS)

SIDES = (1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 17)  # 9 and 17 leave a tail after a vector
INPUT_ELEMENTS = 600
OPERAND_ELEMENTS = 2_000
OPERAND_RANK = 5
OPERAND_BOUND = 40.0


@dataclass(frozen=True)
class Value:
    name: str
    shape: Shape
    dtype: str
    bound: float  # no element is larger in magnitude
    exact: bool  # every right compiler computes the same bits

    def __str__(self) -> str:
        return self.name

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


class Graph:
    def __init__(self, generator: random.Random) -> None:
        self.random = generator
        self.inputs: dict[str, str] = {}  # each of these four maps a name to its expression
        self.parameters: dict[str, str] = {}
        self.buffers: dict[str, str] = {}
        self.lines: dict[str, str] = {}
        self.values: dict[str, Value] = {}
        self._operands: list[Value] = []
        self._tensors: dict[str, Any] = {"torch": torch, "F": torch.nn.functional}
        self._tensors["self"] = torch.nn.Module()

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def one_of(self, *choices: T) -> T:
        return self.random.choice(choices)

    def between(self, least: int, most: int) -> int:
        return self.random.randint(least, most)

    def rarely(self, text: str, probability: float = 0.2) -> str:
        """An optional argument. It is rare so that one bug in it does not mask most graphs."""
        return f", {text}" if self.chance(probability) else ""

    def dim(self, value: Value) -> int:
        return self.spelled(self.random.randrange(value.rank), value.rank)

    def spelled(self, index: int, length: int, negative: float = 0.3) -> int:
        """An index, at times counted from the end."""
        return index - length if self.chance(negative) else index

    def add(self, expression: str, bound: float, exact: bool = False) -> Value:
        """Append a line. It runs once, for its shape and dtype; no choice looks at its numbers."""
        name = f"v{len(self.lines)}"
        self.lines[name] = expression
        value = self._evaluate(name, expression, bound, exact)
        # Rounding noise is judged by the dtype of the output, so it must not change its dtype.
        comparable = value.exact or value.dtype == "float32"
        if comparable and value.elements <= OPERAND_ELEMENTS and value.rank <= OPERAND_RANK:
            self._operands.append(value)
        return value

    def move(self, expression: str, *sources: Value, fill: float = 0) -> Value:
        """Append a line that only selects or rearranges elements, and so adds no noise."""
        bound = max(abs(fill), *(source.bound for source in sources))
        return self.add(expression, bound, all(source.exact for source in sources))

    def pick(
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
            for value in self._operands
            if value.dtype in dtypes and value.rank >= least_rank and (value.exact or not exact)
        ]
        fitting = [value for value in fitting if value.elements > 2] or fitting
        if not fitting or self.chance(0.04):
            dtype = dtypes[0] if self.chance(0.5) else self.one_of(*dtypes)
            return self._limited(self.input(self._shape(least_rank), dtype), bound)
        return self._limited(fitting[-1] if self.chance(0.7) else self.one_of(*fitting), bound)

    def pick_rank(self, rank: int) -> Value:
        """A float operand, brought to this rank."""
        value = self.pick(least_rank=max(1, rank - 1))
        if value.rank > rank:
            return self.move(f"{value}.flatten(0, {value.rank - rank})", value)
        if value.rank < rank:
            return self.move(f"{value}.unsqueeze({self.between(0, 1)})", value)
        return value

    def partner(self, value: Value, dtype: str | None = None, *, exact: bool = False) -> Value:
        """An operand that broadcasts to the shape of `value`."""
        dtype = dtype or value.dtype
        fitting = [
            other
            for other in self._operands
            if other != value and other.dtype == dtype and other.bound <= OPERAND_BOUND
            if (other.exact or not exact) and _broadcasts(other.shape, value.shape)
        ]
        if fitting and self.chance(0.7):
            return self.one_of(*fitting)
        kept = value.shape[self.between(0, value.rank) if self.chance(0.3) else 0 :]
        shape = tuple(1 if self.chance(0.25) else side for side in kept)
        if dtype == "float32" and shape and self.chance(0.4):
            return self.weight(shape)
        return self.input(shape, dtype)

    def input(self, shape: Shape, dtype: str = "float32") -> Value:
        name = f"x{len(self.inputs)}"
        self.inputs[name], bound = self._contents(shape, dtype)
        value = self._evaluate(name, self.inputs[name], bound, exact=True)
        self._operands.insert(0, value)
        return value

    def weight(self, shape: Shape, fan_in: int = 1) -> Value:
        scale = round(1 / math.sqrt(fan_in), 2) or 0.01
        return self._store(self.parameters, "w", _uniform(shape, -scale, scale), scale)

    def buffer(self, expression: str, bound: float) -> Value:
        return self._store(self.buffers, "b", expression, bound)

    def _store(self, table: dict[str, str], prefix: str, expression: str, bound: float) -> Value:
        name = f"{prefix}{len(table)}"
        table[name] = expression
        value = self._evaluate(f"self.{name}", expression, bound, exact=True)
        setattr(self._tensors["self"], name, self._tensors[value.name])
        return value

    def _evaluate(self, name: str, expression: str, bound: float, exact: bool) -> Value:
        tensor = self._tensors[name] = eval(expression, self._tensors)
        dtype = str(tensor.dtype).removeprefix("torch.")
        exact = exact or not tensor.is_floating_point()
        self.values[name] = Value(name, tuple(tensor.shape), dtype, bound, exact)
        return self.values[name]

    def _limited(self, value: Value, bound: float) -> Value:
        if value.bound <= bound:
            return value
        if not value.exact and self.chance(0.5):
            return self.add(f"torch.tanh({value})", 1)
        most = int(min(bound, 5))
        least = 0 if value.dtype == "uint8" else -most
        return self.add(f"{value}.clamp({least}, {most})", most, value.exact)

    def _shape(self, least_rank: int) -> Shape:
        rank = max(least_rank, self.one_of(1, 2, 2, 3, 3, 4, 4, 4))
        while True:
            shape = tuple(self.one_of(*SIDES) for _ in range(rank))
            if 4 <= math.prod(shape) <= INPUT_ELEMENTS:
                return shape

    def _contents(self, shape: Shape, dtype: str) -> tuple[str, float]:
        if dtype == "bool":
            return f"torch.rand({shape}) < 0.5", 1
        if "int" in dtype:
            least = 0 if dtype == "uint8" else -9
            return f"torch.randint({least}, 10, {shape}, dtype=torch.{dtype})", 9
        cast = "" if dtype == "float32" else f".to(torch.{dtype})"
        if self.chance(0.3):  # quarters bring ties, zeros and halves
            return f"torch.randint(-12, 13, {shape}).div(4){cast}", 3
        return f"{_uniform(shape, -2, 2)}{cast}", 2


Rules = dict[Callable[[Graph], None], float]  # each rule with its weight


def _uniform(shape: Shape, least: float, most: float) -> str:
    return f"torch.empty({shape}).uniform_({least}, {most})"


def _broadcasts(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(side in (1, wanted) for side, wanted in pairs)

"""A program under construction: its random choices, its values and its lines."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import TypeVar

from orchestrator.generate.program import Program

T = TypeVar("T")
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Value:
    """A tensor that later lines may take as an operand. It prints as its name."""

    name: str
    shape: Shape
    dtype: str
    bound: float = math.inf  # no element is larger in magnitude
    exact: bool = True  # every right compiler computes the same bits
    base: str | None = None  # the name of the value that it is a view of
    contiguous: bool = False  # known to be so

    def __str__(self) -> str:
        return self.name

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def storage(self) -> str:
        return self.base or self.name


class Builder:
    def __init__(self, random: Random) -> None:
        self.random = random
        self.values: list[Value] = []
        self.inputs: dict[str, str] = {}  # each of these three maps a name to its expression
        self.parameters: dict[str, str] = {}
        self.buffers: dict[str, str] = {}
        self.attributes: list[str] = []  # other statements of __init__
        self.lines: list[str] = []
        self.outputs: list[str] = []
        # As in Program:
        self.features: set[str] = set()
        self.header: list[str] = []
        self.call_sizes: list[tuple[int, int]] = []
        self.pack_kind: str | None = "plain"

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def one_of(self, *choices: T) -> T:
        return self.random.choice(choices)

    def between(self, least: int, most: int) -> int:
        return self.random.randint(least, most)

    def reuse(self, fits: Callable[[Value], bool]) -> Value | None:
        """Most often an operand that the program already has. None asks for a new one."""
        fitting = list(filter(fits, self.values))
        return self.one_of(*fitting) if fitting and self.chance(0.7) else None

    def add_input(self, expression: str) -> str:
        return _add_to(self.inputs, "x", expression)

    def add_parameter(self, expression: str) -> str:
        return f"self.{_add_to(self.parameters, 'w', expression)}"

    def add_buffer(self, expression: str) -> str:
        return f"self.{_add_to(self.buffers, 'b', expression)}"

    def assign(self, expression: str) -> str:
        """Appends a line, and returns the name of its result."""
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def program(self, family: str) -> Program:
        parameters = [f"self.{name} = nn.Parameter({x})" for name, x in self.parameters.items()]
        buffers = [f'self.register_buffer("{name}", {x})' for name, x in self.buffers.items()]
        return Program(
            family=family,
            features=frozenset(self.features),
            header=tuple(self.header),
            state=(*parameters, *buffers, *self.attributes),
            inputs=tuple(self.inputs.items()),
            sizes=tuple(self.call_sizes),
            lines=tuple(self.lines),
            outputs=tuple(dict.fromkeys(self.outputs)),
            pack_kind=self.pack_kind,
        )


def _add_to(table: dict[str, str], prefix: str, expression: str) -> str:
    name = f"{prefix}{len(table)}"
    table[name] = expression
    return name

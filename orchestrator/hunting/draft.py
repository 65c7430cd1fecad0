"""A program while its family writes it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache

from orchestrator.hunting import dtypes
from orchestrator.hunting.choices import Choices
from orchestrator.hunting.sketch import Sketch

Shape = tuple[int, ...]
# Around the widths of vectors, and of their tiles and unrolled loops.
TAILS = (7, 9, 15, 17, 31, 33, 37, 63, 65, 67, 130)
SYMBOLS = {
    "+": "add", "-": "sub", "*": "mul", "/": "div", "//": "floor_divide", "%": "remainder",
    "**": "pow", "@": "matmul", "&": "bitwise_and", "^": "bitwise_xor", "<": "lt", "<=": "le",
    ">": "gt", ">=": "ge", "==": "eq", "!=": "ne", "<<": "lshift", ">>": "rshift",
}  # fmt: skip


@cache
def operators(source: str) -> frozenset[str]:
    """The features of a line, or of a template for one."""
    names = re.findall(r"(?:^|\.)([A-Za-z_]\w*)\(", source)
    names += [SYMBOLS[word] for word in source.split() if word in SYMBOLS]
    return frozenset(f"op:{name}" for name in names)


class Draft:
    def __init__(self, choices: Choices) -> None:
        self.choices, self.one, self.one_in = choices, choices.one, choices.one_in
        self.company: str | None = "plain"
        self.features: set[str] = set()
        self.header: list[str] = []
        self.state: list[str] = []
        self.inputs: dict[str, str] = {}
        self.sizes: list[tuple[int, int]] = []
        self.lines: list[str] = []
        self.outputs: list[str] = []

    def form(self, forms: Sequence[str]) -> str:
        return self.one(forms, operators)

    def dtype(self, names: Sequence[str] = dtypes.ALL) -> str:
        name = self.one(names, lambda name: [f"dtype:{name}"])
        self.features.add(f"dtype:{name}")
        return name

    def trait(self, *names: str) -> str:
        """One of these, where "" is the plain way."""
        name = self.one(names, lambda name: [f"trait:{name}"] if name else [])
        if name:
            self.features.add(f"trait:{name}")
        return name

    def length(self) -> int:
        kind = self.trait("", "", "", "tail", "tail", "unit")
        return self.one({"": (2, 3, 4, 5, 8, 16), "tail": TAILS, "unit": (1,)}[kind])

    def data(self, shape: Sequence[int | str], dtype: str, values: str = "") -> str:
        self.features.add(f"dtype:{dtype}")
        sizes = ", ".join(map(str, shape))
        seed = self.choices.between(0, 99)
        return f"drawn({values or dtypes.small(dtype)}, [{sizes}], torch.{dtype}, {seed})"

    def strided(self, shape: Shape, dtype: str, values: str = "") -> str:
        """Data in some layout. No two elements share memory, so it may be written."""
        layout = self.trait("", "", "", "", "transposed", "gaps", "offset") if shape else ""
        if layout == "transposed" and len(shape) == 4:
            return f"{self.data(shape, dtype, values)}.to(memory_format=torch.channels_last)"
        if layout == "transposed" and len(shape) > 1:
            return f"{self.data((*shape[:-2], shape[-1], shape[-2]), dtype, values)}.mT"
        if layout == "gaps":
            return f"{self.data((*shape[:-1], shape[-1] * 2), dtype, values)}[..., ::2]"
        if layout == "offset":
            return f"{self.data((shape[0] + 1, *shape[1:]), dtype, values)}[1:]"
        return self.data(shape, dtype, values)

    def input(self, expression: str) -> str:
        name = f"x{len(self.inputs)}"
        self.inputs[name] = expression
        return name

    def weight(self, expression: str, trained: bool = True) -> str:
        name = f"w{len(self.state)}"
        if trained:
            self.state.append(f"self.{name} = nn.Parameter({expression})")
        else:
            self.state.append(f'self.register_buffer("{name}", {expression})')
        return f"self.{name}"

    def let(self, expression: str) -> str:
        name = f"v{len(self.lines)}"
        self.do(f"{name} = {expression}")
        return name

    def do(self, statement: str) -> None:
        self.lines.append(statement)
        self.features |= operators(statement)

    def sketch(self, family: str) -> Sketch:
        return Sketch(
            family=family,
            choices=tuple(map(tuple, self.choices.made)),
            features=frozenset({f"family:{family}", *self.features}),
            company=self.company,
            header=tuple(dict.fromkeys(self.header)),
            state=tuple(self.state),
            inputs=tuple(self.inputs.items()),
            sizes=tuple(self.sizes),
            lines=tuple(self.lines),
            outputs=tuple(dict.fromkeys(self.outputs)),
        )

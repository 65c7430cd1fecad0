"""Build a program from templates that name their own operands, as `F.linear($f[A,L], $w[B,L])`.

A, B and C are small sizes and L is a length, each the same throughout one program. `{A}` is that
size as a number. Statements end in `;`, and the last piece is the result. An operand's letter says
what it holds:

    f  floats           p  positive floats    u  floats between 0 and 1    d  floats that all differ
    w  a parameter      v  a positive buffer  b  booleans                  i  integers
    t  the one dtype of all `t`               a  a dtype of its own        n  likewise, and never 0
    k5 indices below 5  j5 likewise, from -5  o  each index once
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from random import Random

from orchestrator.generate import dtypes, tensors
from orchestrator.generate.builder import Builder, Shape, T
from orchestrator.generate.families import templates
from orchestrator.generate.features import operators_in

Weight = Callable[[str], float]  # says of a feature how much more or less often to choose it
OPERAND = re.compile(r"\$([a-z])(\d*)\[([^\]]*)\]")
USUAL_FLOATS = ("float32",) * 7 + dtypes.FLOATS
USUAL_TYPES = ("float32",) * 4 + ("int64", "int32", *dtypes.ALL)
# Around the widths of vectors, and of their tiles and unrolled loops.
LENGTHS_WITH_A_TAIL = (7, 9, 15, 17, 31, 33, 37, 63, 65, 67, 130)
# These give the compiler something to fuse with the operator. A producer keeps shape and dtype.
PRODUCERS = ("{x}.clone()", "({x} + {x})", "{x}.flip({0|-1})", "{x}.roll(1, -1)")
CONSUMERS = templates.table("""
{x} * 2
{x} + {x}
{x}.flatten().flip(0)
{x}.flatten()[{1:|::2}]
{x}.double() + 1
{x}.double().sum({|0|-1})
{x}.transpose(0, -1).flatten()
torch.stack([{x}, {x}], {0|-1})
""")


class TemplateBuilder(Builder):
    def __init__(self, random: Random, weight: Weight) -> None:
        super().__init__(random)
        self.weight = weight
        self.float_dtype = self._weighted(USUAL_FLOATS, _dtype_feature)
        self.shared_dtype = self._weighted(USUAL_TYPES, _dtype_feature)  # that of `$t`
        # Quarters are exact in every float dtype, and bring ties and zeros.
        self.float_values = "[x / 4 for x in range(-12, 13)]"
        self.requires_grad = False

    @cached_property
    def sizes(self) -> dict[str, int | str]:
        """Drawn late, so that only a program that uses the length gets its feature."""
        small: dict[str, int | str] = {letter: self.between(2, 5) for letter in "ABC"}
        return {**small, "L": max(self.length(), 2)}

    def dtype(self, names: Sequence[str] = dtypes.ALL) -> str:
        name = self._weighted(names, _dtype_feature)
        self.features.add(f"dtype:{name}")
        return name

    def trait(self, *names: str) -> str:
        """One of these, recorded as a feature. "" is the plain way, which is none."""
        name = self._weighted(names, lambda name: [f"trait:{name}"] if name else [])
        if name:
            self.features.add(f"trait:{name}")
        return name

    def length(self) -> int:
        lengths = {"": (2, 3, 4, 5, 8, 16), "tail": LENGTHS_WITH_A_TAIL, "unit": (1,)}
        return self.one_of(*lengths[self.trait("", "", "", "tail", "tail", "unit")])

    def tensor(self, shape: tensors.Sizes, dtype: str, values: str = "") -> str:
        self.features.add(f"dtype:{dtype}")
        return tensors.drawn(shape, values or dtypes.small(dtype), dtype, self.between(0, 99))

    def strided_tensor(self, shape: Shape, dtype: str, values: str = "") -> str:
        """In some layout. No two elements share memory, so it may be written."""
        layout = self.trait("", "", "", "", "transposed", "gaps", "offset") if shape else ""
        if layout == "transposed" and len(shape) == 4:
            return f"{self.tensor(shape, dtype, values)}.to(memory_format=torch.channels_last)"
        if layout == "transposed" and len(shape) > 1:
            return f"{self.tensor((*shape[:-2], shape[-1], shape[-2]), dtype, values)}.mT"
        if layout == "gaps":
            return f"{self.tensor((*shape[:-1], shape[-1] * 2), dtype, values)}[..., ::2]"
        if layout == "offset":
            return f"{self.tensor((shape[0] + 1, *shape[1:]), dtype, values)}[1:]"
        return self.tensor(shape, dtype, values)

    def fill(self, choices: Sequence[str], **names: object) -> str:
        """One of the templates, with its choices made. Its `$` operands are left as they are."""
        return templates.fill(self._template(choices), self._template, names)

    def write(self, choices: Sequence[str], **names: object) -> str:
        """Writes one of the templates with its operands, and returns the name of its result."""
        text = self.fill(choices, **self.sizes, **names)
        *statements, result = OPERAND.sub(self._operand, text).split("; ")
        self.lines += statements
        return self.assign(result)

    def output(self, name: str) -> None:
        if self.chance(1 / 3):
            name = self.assign(self.fill(CONSUMERS, x=name))
        self.outputs.append(name)

    def _template(self, choices: Sequence[str]) -> str:
        return self._weighted(choices, operators_in)

    def _weighted(self, choices: Sequence[T], features: Callable[[T], Iterable[str]]) -> T:
        weights = [math.prod(map(self.weight, features(choice))) for choice in choices]
        return self.random.choices(choices, weights)[0]

    def _operand(self, match: re.Match[str]) -> str:
        kind, bound, listed = match.groups()
        words = listed.replace(",", " ").split()
        shape = [self.sizes[word] if word in self.sizes else int(word) for word in words]
        if kind == "o":
            return self.add_input(tensors.each_index_once(shape[0]))
        dtype, values = self._contents(kind, bound)
        if kind in "wv":
            add = self.add_parameter if kind == "w" else self.add_buffer
            return add(self.tensor(shape, dtype, values))
        fixed = tuple(size for size in shape if isinstance(size, int))
        if kind == "d":
            tensor = tensors.distinct(shape, dtype)
        elif len(fixed) == len(shape):
            tensor = self.strided_tensor(fixed, dtype, values)
        else:
            tensor = self.tensor(shape, dtype, values)
        if self.requires_grad and dtype in dtypes.FLOATS:
            tensor += ".requires_grad_()"
        name = self.add_input(tensor)
        if kind in "fta" and shape and self.chance(1 / 6):
            return self.assign(self.fill(PRODUCERS, x=name))
        return name

    def _contents(self, kind: str, bound: str) -> tuple[str, str]:
        """The dtype and the values of an operand."""
        if kind in "kj":
            return "int64", f"range({'-' + bound if kind == 'j' else 0}, {bound})"
        if kind in "an":
            dtype = self.dtype()
        elif kind == "i":
            dtype = self.dtype(dtypes.INTEGERS)
        else:
            dtype = {"b": "bool", "t": self.shared_dtype}.get(kind, self.float_dtype)
        if kind == "n":
            return dtype, {"bool": "[True]", "uint8": "[1, 2, 3]"}.get(dtype, "[-3, -2, 1, 2, 4]")
        if kind == "d":
            # In 16 bits, neighbours would round to one value.
            return "float64" if dtype == "float64" else "float32", ""
        if kind in "pvu":
            return dtype, "[0.125, 0.25, 0.5, 0.75]" if kind == "u" else "[0.25, 1.0, 1.5, 4.0]"
        return dtype, self.float_values if dtype in dtypes.FLOATS else ""


def _dtype_feature(dtype: str) -> list[str]:
    return [f"dtype:{dtype}"]

"""Templates that name their own operands, as in `F.linear($f[A,L], $w[B,L])`.

A, B and C are small sizes and L is a length, each the same throughout one template. `{A}` is that
size as a number. Statements end in `;`, and the last piece is the result.

    f  floats           p  positive floats    u  floats between 0 and 1    d  floats that all differ
    w  a parameter      v  a positive buffer  b  booleans                  i  integers
    t  the one dtype of all `t`               a  a dtype of its own        n  likewise, and never 0
    k5 indices below 5  j5 likewise, from -5  o  each index once
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from orchestrator.hunting import dtypes
from orchestrator.hunting.draft import Draft
from orchestrator.hunting.templates import fill, table

OPERAND = re.compile(r"\$([a-z])(\d*)\[([^\]]*)\]")
USUAL_FLOATS = ("float32",) * 7 + dtypes.FLOATS
USUAL_TYPES = ("float32",) * 4 + ("int64", "int32", *dtypes.ALL)
QUARTERS = "[x / 4 for x in range(-12, 13)]"
# These keep shape and dtype. They give the compiler something to fuse with the operator.
PRODUCERS = ("{x}.clone()", "({x} + {x})", "{x}.flip({0|-1})", "{x}.roll(1, -1)")
CONSUMERS = table("""
{x} * 2
{x} + {x}
{x}.flatten().flip(0)
{x}.flatten()[{1:|::2}]
{x}.double() + 1
{x}.double().sum({|0|-1})
{x}.transpose(0, -1).flatten()
torch.stack([{x}, {x}], {0|-1})
""")


@dataclass
class Operands:
    draft: Draft
    floats: str
    common: str
    values: str = QUARTERS  # of floats
    gradients: bool = False
    sizes: dict[str, int | str] = field(default_factory=dict)

    @classmethod
    def usual(cls, draft: Draft) -> Operands:
        floats, common = draft.one(USUAL_FLOATS, _feature), draft.one(USUAL_TYPES, _feature)
        small: dict[str, int | str] = {letter: draft.choices.between(2, 5) for letter in "ABC"}
        return cls(draft, floats, common, sizes={**small, "L": max(draft.length(), 2)})

    def apply(self, forms: list[str], **names: object) -> str:
        """Writes one of the templates, and returns the name of its result."""
        text = fill(self.draft, self.draft.form(forms), **self.sizes, **names)
        *statements, result = OPERAND.sub(self._operand, text).split("; ")
        for statement in statements:
            self.draft.do(statement)
        return self.draft.let(result)

    def finish(self, name: str) -> None:
        if self.draft.one_in(3):
            name = self.draft.let(fill(self.draft, self.draft.form(CONSUMERS), x=name))
        self.draft.outputs.append(name)

    def _operand(self, match: re.Match[str]) -> str:
        draft, (kind, bound, listed) = self.draft, match.groups()
        words = listed.replace(",", " ").split()
        shape = [self.sizes[word] if word in self.sizes else int(word) for word in words]
        dtype, values = self._contents(kind, bound)
        if kind == "o":
            return draft.input(f"torch.arange({shape[0]}).roll(1)")
        if kind in "wv":
            return draft.weight(draft.data(shape, dtype, values), trained=kind == "w")
        fixed = tuple(size for size in shape if isinstance(size, int))
        if kind == "d":
            data = f"distinct({str(shape).replace(chr(39), '')}, torch.{dtype})"
            draft.header.append(DISTINCT)
        elif len(fixed) == len(shape):
            data = draft.strided(fixed, dtype, values)
        else:
            data = draft.data(shape, dtype, values)
        if self.gradients and dtype in dtypes.FLOATS:
            data += ".requires_grad_()"
        name = draft.input(data)
        if kind in "fta" and shape and draft.one_in(6):
            return draft.let(fill(draft, draft.form(PRODUCERS), x=name))
        return name

    def _contents(self, kind: str, bound: str) -> tuple[str, str]:
        if kind in "kjo":
            return "int64", f"range({'-' + bound if kind == 'j' else 0}, {bound})"
        if kind in "an":
            dtype = self.draft.dtype()
        elif kind == "i":
            dtype = self.draft.dtype(dtypes.INTEGERS)
        else:
            dtype = {"b": "bool", "t": self.common}.get(kind, self.floats)
        if kind == "n":
            return dtype, {"bool": "[True]", "uint8": "[1, 2, 3]"}.get(dtype, "[-3, -2, 1, 2, 4]")
        if kind == "d":
            return "float64" if dtype == "float64" else "float32", ""
        if kind in "pvu":
            return dtype, "[0.125, 0.25, 0.5, 0.75]" if kind == "u" else "[0.25, 1.0, 1.5, 4.0]"
        return dtype, self.values if dtype in dtypes.FLOATS else ""


DISTINCT = """\
def distinct(shape, dtype):
    count = torch.Size(shape).numel()
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    return ((order - count // 2) / 4).to(dtype).reshape(shape)"""


def _feature(dtype: str) -> list[str]:
    return [f"dtype:{dtype}"]

"""Write a Program as TVMScript that a person would write, and as a case of its own."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Any

import numpy
import torch

from orchestrator.worker.formats.relax.case import CODE, INPUTS, PARAMS
from orchestrator.worker.formats.relax.inference import Verbatim
from orchestrator.worker.formats.relax.loading import Loaded, dtype_name, parse, storable
from orchestrator.worker.literals import literal
from orchestrator.worker.programs.program import Leaf, Program, Ref
from orchestrator.worker.scripts.layout import LINE_LENGTH, indented

MOST_INLINE_ELEMENTS = 8


class Source:
    def __init__(self, program: Program, dataflow: bool = True) -> None:
        self.program, self.dataflow = program, dataflow
        self.names = _names(program)
        arguments = [leaf for leaf in program.leaves.values() if not is_inline(leaf)]
        self.arguments = sorted(arguments, key=lambda leaf: leaf.role != "input")
        self.inputs = {self.names[x.name]: x.first for x in arguments if x.role == "input"}
        self.params = {self.names[x.name]: x.first for x in arguments if x.role != "input"}

    @property
    def text(self) -> str:
        function = ["@R.function", *self._header(), *indented(self._body())]
        return "\n".join(["@I.ir_module", "class Module:", *indented(function), ""])

    def loaded(self) -> Loaded:
        return Loaded(parse(self.text), self.inputs, self.params, {})

    def save(self, folder: Path) -> None:
        (folder / CODE).write_text(self.text, encoding="utf-8")
        save_data(folder, self.inputs, self.params)

    def _header(self) -> list[str]:
        # Dimensions that are dynamic and equal get one symbol, since operators may need them so.
        sizes = sorted({leaf.first.shape[axis] for leaf in self.arguments for axis in leaf.dynamic})
        symbols = {size: f'"n{index or ""}"' for index, size in enumerate(sizes)}
        parts = []
        for leaf in self.arguments:
            axes = enumerate(leaf.first.shape)
            shape = [symbols[size] if axis in leaf.dynamic else str(size) for axis, size in axes]
            listed = f"{shape[0]}," if len(shape) == 1 else ", ".join(shape)
            kind = f'R.Tensor(({listed}), "{dtype_name(leaf.first)}")'
            parts.append(f"{self.names[leaf.name]}: {kind}")
        line = f"def main({', '.join(parts)}):"
        if len(line) + 4 <= LINE_LENGTH:
            return [line]
        return ["def main(", *indented(f"{part}," for part in parts), "):"]

    def _body(self) -> list[str]:
        lines = []
        for op in self.program.ops:
            keywords = [f"{key}={self._spelled(value)}" for key, value in op.kwargs.items()]
            arguments = ", ".join([*map(self._spelled, op.args), *keywords])
            lines.append(f"{self.names[op.name]} = R{op.target.removeprefix('relax')}({arguments})")
        outputs = self.program.outputs
        if lines and self.dataflow:
            made = [self.names[x.name] for x in outputs if x.name not in self.program.leaves]
            lines.append(f"R.output({', '.join(dict.fromkeys(made))})")
            lines = ["with R.dataflow():", *indented(lines)]
        return [*lines, f"return {', '.join(map(self._spelled, outputs))}"]

    def _spelled(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._spelled, value))}]"
        if not isinstance(value, Ref):
            return value.text if isinstance(value, Verbatim) else literal(value)
        leaf = self.program.leaves.get(value.name)
        if leaf and is_inline(leaf):
            return f'R.const({literal(leaf.first)}, "{dtype_name(leaf.first)}")'
        return self.names[value.name] + "".join(f"[{index}]" for index in value.path)


def save_data(
    folder: Path, inputs: dict[str, torch.Tensor], params: dict[str, torch.Tensor]
) -> None:
    for name, tensors in ((INPUTS, inputs), (PARAMS, params)):
        if tensors:
            numpy.savez(folder / name, **{key: storable(x) for key, x in tensors.items()})


def is_inline(leaf: Leaf) -> bool:
    return leaf.role != "input" and 0 < leaf.first.numel() <= MOST_INLINE_ELEMENTS


def _names(program: Program) -> dict[str, str]:
    """The case's own, since an error may quote them. What a cut made gets a short one."""
    kept = {name for name in program.names() if name.isidentifier() and name[-6:] != "_value"}
    names = {name: name for name in kept}
    for name in (name for name in program.names() if name not in kept):
        leaf = program.leaves.get(name)
        letter = "v" if leaf is None else "x" if leaf.role == "input" else "w"
        options = (f"{letter}{number or ''}" for number in itertools.count())
        names[name] = next(option for option in options if option not in names.values())
    return names

"""Write a PyTorch program as a case file. The same text is probed and published."""

from __future__ import annotations

import keyword
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from orchestrator.model.privacy import SCRIPT
from orchestrator.worker.formats.pytorch.nested_functions import NestedFunctions, result_names
from orchestrator.worker.literals import literal
from orchestrator.worker.programs import control_flow, spelling, tensors
from orchestrator.worker.programs.evaluate import spelled
from orchestrator.worker.programs.privacy import Privacy
from orchestrator.worker.programs.program import Leaf, Op, Program, Ref, short_names

DATA = "data.pt"
LOADER = f'''def load(name):
    return torch.load(Path(__file__).with_name("{DATA}"), weights_only=True, mmap=True)[name]'''
DEVICE_LOADER = f'''def load(name, device="cpu"):
    path = Path(__file__).with_name("{DATA}")
    return torch.load(path, device, weights_only=True, mmap=True)[name]'''


@dataclass
class Source:
    program: Program
    privacy: Privacy = field(default_factory=Privacy)
    imports: set[str] = field(default_factory=lambda: {"import torch"})
    data: dict[str, torch.Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.names = short_names(self.program)
        self.control = {
            x.name: x for x in self.program.every_op if x.target in control_flow.TARGETS
        }
        self.inputs = [leaf for leaf in self.program.leaves.values() if leaf.role == "input"]
        every = [x for leaf in self.program.leaves.values() for x in leaf.values]
        self.sharers = Counter(map(tensors.storage_of, every))
        leaves = self.program.leaves.values()
        self.with_data = {leaf.name for leaf in leaves if self.privacy.leaf_has_data(leaf)}
        blocks = [self._model(), self._calls(), self._dynamic_shapes()]
        if any(op.target.startswith("aten.") for op in self.program.every_op):
            blocks.insert(0, "aten = torch.ops.aten")
        if self.data:
            self.imports.add("from pathlib import Path")
            blocks.insert(-3, DEVICE_LOADER if self.program.uses_device else LOADER)
        self.definitions = "\n\n\n".join(filter(None, blocks))

    @property
    def private(self) -> tuple[str, ...]:
        """The files of its reproducer that hold the user's data."""
        files = [DATA] if self.with_data else []
        return (*files, SCRIPT) if self.privacy.quotes_data(self.program) else tuple(files)

    def save_data(self, folder: Path) -> None:
        if self.data:
            torch.save(self.data, folder / DATA)

    def _model(self) -> str:
        lines = ["class Model(torch.nn.Module):"]
        if weights := [leaf for leaf in self.program.leaves.values() if leaf.role != "input"]:
            lines += ["    def __init__(self):", "        super().__init__()"]
            definitions = [*_submodules(weights), *map(self._weight, weights)]
            lines += [*(f"        {line}" for line in definitions), ""]
        arguments = ", ".join(["self", *(self.names[leaf.name] for leaf in self.inputs)])
        lines.append(f"    def forward({arguments}):")
        ops, outputs = self.program.ops, self.program.outputs
        is_tail = bool(ops) and outputs == (Ref(ops[-1].name),)
        head, needed = (ops[:-1], ops[-1].refs) if is_tail else (ops, outputs)
        lines += [f"        {line}".rstrip() for line in self._statements(head, needed)]
        result = self._operation(ops[-1]) if is_tail else ", ".join(map(self._value, outputs))
        return "\n".join([*lines, f"        return {result or '()'}"])

    def _statements(self, ops: Sequence[Op], outputs: Sequence[Any]) -> list[str]:
        refs = [*(ref for op in ops for ref in op.refs), *outputs]
        used, lines = {ref.name for ref in refs if isinstance(ref, Ref)}, []
        for op in ops:
            name = self.names[op.name]
            if op.name in self.control:
                writer = NestedFunctions(op, name, self.imports, self._value, self._statements)
                lines += writer.lines()
            else:
                lines.append((f"{name} = " if op.name in used else "") + self._operation(op))
        return lines

    def _weight(self, leaf: Leaf) -> str:
        value = self._tensor(leaf, 0, self.names[leaf.name])
        *owner, name = self._path(leaf)
        if leaf.role == "parameter":
            frozen = "" if leaf.requires_grad else ", requires_grad=False"
            value = f"torch.nn.Parameter({value}{frozen})"
        if leaf.role == "buffer":
            return f"{_attribute(owner)}.register_buffer({literal(name)}, {value})"
        return _assignment(owner, name, value)

    def _path(self, leaf: Leaf) -> list[str]:
        if leaf.path:
            return leaf.path.split(".")
        name = self.names[leaf.name]
        kept = {x.path.partition(".")[0] for x in self.program.leaves.values() if x.path}
        return [f"plain_{name}" if name in kept else name]

    def _calls(self) -> str:
        def inputs(call: int) -> str:
            suffix = f"_call_{call}" if self.program.calls > 1 else ""
            values = [
                self._tensor(leaf, call, self.names[leaf.name] + suffix)
                + (".requires_grad_()" if leaf.requires_grad else "")
                for leaf in self.inputs
            ]
            if len(", ".join(values)) < 85:
                return f"[{', '.join(values)}]"
            return "".join(["[\n", *(f"        {value},\n" for value in values), "    ]"])

        if self.program.calls == 1:
            return f"def get_inputs():\n    return {inputs(0)}"
        lines = (f"    yield {inputs(call)}" for call in range(self.program.calls))
        return "\n".join(["def get_calls():", *lines])

    def _dynamic_shapes(self) -> str:
        def dims(leaf: Leaf) -> str:
            bounds = {
                axis: max(x.shape[axis] for x in leaf.values) for axis in sorted(leaf.dynamic)
            }
            parts = [f"{axis}: Dim.AUTO(max={max(size, 2) + 1})" for axis, size in bounds.items()]
            return "{" + ", ".join(parts) + "}" if parts else "None"

        if not any(leaf.dynamic for leaf in self.inputs):
            return ""
        self.imports.add("from torch.export import Dim")
        return f"def get_dynamic_shapes():\n    return [{', '.join(map(dims, self.inputs))}]"

    def _operation(self, op: Op) -> str:
        arguments = [*map(self._value, op.args)]
        arguments += [f"{name}={self._value(value)}" for name, value in op.kwargs.items()]
        first, _, rest = op.target.partition(".")
        if op.target == "operator.getitem":
            return f"{arguments[0]}[{arguments[1]}]"
        if first == "Tensor":
            return f"{arguments[0]}.{rest}({', '.join(arguments[1:])})"
        if first in ("operator", "math", "builtins"):
            self.imports.add(f"import {first}")
        return f"{op.target if first == 'aten' else spelled(op.target)}({', '.join(arguments)})"

    def _value(self, value: Any) -> str:
        if isinstance(value, Ref):
            leaf = self.program.leaves.get(value.name)
            name, path = self.names[value.name], value.path
            if leaf and leaf.role != "input":
                name = _attribute(self._path(leaf))
            elif value.name in self.control:
                name, path = result_names(self.control[value.name], name)[path[0]], path[1:]
            return name + "".join(f"[{index}]" for index in path)
        if isinstance(value, list):
            return f"[{', '.join(map(self._value, value))}]"
        if isinstance(value, tuple):
            return f"({', '.join(map(self._value, value))}{',' if len(value) == 1 else ''})"
        if isinstance(value, slice):
            return f"slice{self._value((value.start, value.stop, value.step))}"
        if isinstance(value, torch.device):
            return f'torch.device("{value}")'
        return "..." if value is Ellipsis else literal(value)

    def _tensor(self, leaf: Leaf, call: int, name: str) -> str:
        x, device = leaf.values[call], leaf.device
        # Literals would part two views of one storage, and the reports quote the script.
        may_spell = self.sharers[tensors.storage_of(x)] == 1 and leaf.name not in self.with_data
        if may_spell and (text := spelling.exactly(x, device)):
            return text
        self.data[name] = x
        return f'load("{name}")' if device == "cpu" else f'load("{name}", "{device}")'


def _submodules(weights: list[Leaf]) -> list[str]:
    """Empty modules, to hold the weights that keep their names."""
    paths = [tuple(leaf.path.split(".")) for leaf in weights if leaf.path]
    owners = dict.fromkeys(path[:length] for path in paths for length in range(1, len(path)))
    return [_assignment(owner[:-1], owner[-1], "torch.nn.Module()") for owner in owners]


def _assignment(owner: Sequence[str], name: str, value: str) -> str:
    if _is_plain(name):
        return f"{_attribute(owner)}.{name} = {value}"
    return f"setattr({_attribute(owner)}, {literal(name)}, {value})"


def _attribute(path: Sequence[str]) -> str:
    text = "self"
    for name in path:
        text = f"{text}.{name}" if _is_plain(name) else f"getattr({text}, {literal(name)})"
    return text


def _is_plain(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("__")

"""Write a captured case's data as source, so that its reproducer can be shrunk and pasted."""

from __future__ import annotations

import ast
import enum
import inspect
import re
import sys
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from orchestrator.model.plain_values import literals_in
from orchestrator.model.recording import BEFORE, CASE, SPELLED
from orchestrator.model.trials import Trial
from orchestrator.worker.formats.pytorch.case_reads import captured_values
from orchestrator.worker.journal import Journal
from orchestrator.worker.literals import call, literal
from orchestrator.worker.portable.case import Case
from orchestrator.worker.programs import spelling, tensors
from orchestrator.worker.programs.privacy import Privacy
from orchestrator.worker.recording import origins
from orchestrator.worker.recording.copying.definitions import constant

LONGEST_TEXT = 20_000
NAMED_PARTS = ("_modules", "_parameters", "_buffers")  # whose keys are code, even if computed
DATA = "def saved("  # where a case's loader begins
REBUILT = """def rebuilt(kind, **state):
    made = kind.__new__(kind)
    if isinstance(made, torch.nn.Module):
        torch.nn.Module.__init__(made)
    vars(made).update(state)
    return made"""


class CannotSpell(Exception):
    pass


def examine(trial: Trial, journal: Journal) -> None:
    """A call is judged in its program. All that a worker does with it is to write this file."""
    folder = Path(trial.case.location)
    journal.enter("load")
    text = spelled_case(Case.from_file(folder / CASE).definitions, folder)
    (folder / SPELLED).write_text(text, encoding="utf-8")


def spelled_case(case: Any, folder: Path) -> str:
    """The program's data is made up anew, so only a run can tell whether the bug still shows."""
    text = Path(str(case.__file__)).read_text("utf-8")
    runtime_values = captured_values(folder)
    privacy = Privacy(True, literals_in(ast.parse(text)) - runtime_values)
    for value in runtime_values:
        # As text, so that the lines stay where the recorder noted them.
        spelled = re.compile(rf"(?<![\w.]){re.escape(repr(value))}(?![\w.])")
        text = spelled.sub(repr(privacy.public(value)), text)
    model = text[text.rindex("class Captured(") : text.rindex("def get_model(")].strip()
    later = sorted(folder.glob("call_*.pt"), key=lambda path: (len(path.name), path.name))
    inputs = [case.saved(name)["inputs"] for name in (BEFORE, *(x.name for x in later))]
    held = [case.saved()["held"]]
    functions = [ValueWriter(case, privacy).function("get_model", "return Captured({})", held)]
    name, line = ("get_calls", "yield {}") if later else ("get_inputs", "return {}")
    functions.append(ValueWriter(case, privacy).function(name, line, inputs))
    if sum(map(len, functions)) > LONGEST_TEXT:
        raise CannotSpell("its data is too long")
    helpers = [REBUILT] if "rebuilt(" in "".join(functions) else []
    return text[: text.rindex(DATA)] + "\n\n\n".join([*helpers, model, *functions]) + "\n"


class ValueWriter:
    def __init__(self, case: ModuleType, privacy: Privacy) -> None:
        self.privacy, self.file = privacy, case.__file__
        self.known = {id(x): name for name, x in vars(case).items() if callable(x)}
        self.uses: Counter[int] = Counter()
        self.shared: set[int] = set()
        self.names: dict[int, str] = {}
        self.lines: list[str] = []

    def function(self, name: str, line: str, values: list[Any]) -> str:
        # The first round learns which values are used twice, and so need a name.
        for _ in range(2):
            self.shared = {key for key, count in self.uses.items() if count > 1}
            self.names, self.lines = {}, []
            for value in values:
                text = self.spell(value)
                self.lines.append(line.format(text))
        return "\n    ".join([f"def {name}():", *self.lines])

    def spell(self, value: Any) -> str:
        if type(value) is tuple and constant(value):
            return f"({''.join(f'{self.spell(part)}, ' for part in value)})"
        if type(value) in (str, int, float):
            value = self.privacy.public(value)
        if text := constant(value) or self.known.get(id(value)):
            return text
        if inspect.isclass(value) or inspect.isroutine(value):
            return self._imported(value)
        self.uses[id(value)] += 1
        if id(value) not in self.names:
            text, marks = self._expression(value), list(self._marks(value))
            if id(value) not in self.shared and not marks:
                return text
            self.names[id(value)] = name = f"value_{len(self.names)}"
            self.lines += [f"{name} = {text}", *(mark.format(name) for mark in marks)]
        return self.names[id(value)]

    def _expression(self, value: Any) -> str:
        kind = type(value)
        if kind is torch.nn.Parameter:
            return f"torch.nn.Parameter({self._tensor(value)}, {value.requires_grad})"
        if kind is torch.Tensor:
            return self._tensor(value) + (".requires_grad_()" if value.requires_grad else "")
        if kind in (list, tuple, set, torch.Size):
            values = self.privacy.public_items(value) if kind in (list, set) else value
            parts = f"[{', '.join(map(self.spell, values))}]"
            return parts if kind is list else f"{self.spell(kind)}({parts})"
        if kind in (dict, OrderedDict, defaultdict):
            parts = self._entries(map(self.spell, self.privacy.public_items(value)), value.values())
            factory = f"{self.spell(value.default_factory)}, " if kind is defaultdict else ""
            return parts if kind is dict else f"{self.spell(kind)}({factory}{parts})"
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return call(self.spell(kind), *map(self.spell, value))
        if isinstance(value, enum.Enum):
            return f"{self.spell(kind)}.{value.name}"
        if kind.__new__ is not object.__new__ or kind is object:
            raise CannotSpell(f"it holds a {kind.__name__}")
        return self._rebuilt(value)

    def _entries(self, keys: Iterable[str], values: Iterable[Any]) -> str:
        pairs = zip(keys, map(self.spell, values), strict=True)
        return "{" + ", ".join(f"{key}: {text}" for key, text in pairs) + "}"

    def _rebuilt(self, value: Any) -> str:
        # An attribute such as padding_mode="zeros" is a literal of the class's own module.
        files = (
            getattr(sys.modules.get(x.__module__), "__file__", "") for x in type(value).__mro__
        )
        literals = [
            origins.literals_of(x) for x in files if x and x.endswith(".py") and x != self.file
        ]
        self.privacy = Privacy(True, set(self.privacy.literals).union(*literals))
        blank = vars(torch.nn.Module()) if isinstance(value, torch.nn.Module) else {}
        state = {k: x for k, x in vars(value).items() if k not in blank or x != blank[k]}
        state.pop("_is_torch_compile", None)
        arguments = []
        for name, part in state.items():
            if blank and name in NAMED_PARTS:
                arguments.append(f"{name}={self._entries(map(repr, part), part.values())}")
            else:
                arguments.append(f"{name}={self.spell(part)}")
        return call("rebuilt", self.spell(type(value)), *arguments)

    def _imported(self, value: Any) -> str:
        name = value.__name__
        for home in ("builtins", "torch.nn", "torch.nn.functional", "torch", value.__module__):
            if getattr(sys.modules.get(home), name, None) is value:
                is_loaded = home.partition(".")[0] in ("builtins", "torch")
                if not (is_loaded or f"import {home}" in self.lines):
                    self.lines.append(f"import {home}")
                return f"{home}.{name}".removeprefix("builtins.")
        raise CannotSpell(f"{name} has no name to go by")

    def _tensor(self, x: torch.Tensor) -> str:
        if not tensors.is_dense(x) or x.is_meta:
            raise CannotSpell("it holds a special tensor")
        text = spelling.alike(x.detach(), self.privacy)
        if x.is_contiguous() or 0 in x.stride():
            return text
        layout = literal(x.shape), literal(x.stride())
        return f"{call('torch.empty_strided', *layout, **spelling.options_of(x))}.copy_({text})"

    def _marks(self, value: Any) -> Iterator[str]:
        if isinstance(value, torch.Tensor):
            for axis in sorted(getattr(value, "_dynamo_dynamic_indices", ())):
                yield f"torch._dynamo.mark_dynamic({{}}, {axis})"
            if value.grad is not None:
                yield f"{{}}.grad = {self._tensor(value.grad)}"

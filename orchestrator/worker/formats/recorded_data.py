"""Write a captured case's data as source, so that its reproducer can be shrunk and pasted."""

from __future__ import annotations

import enum
import inspect
import sys
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from orchestrator.shared.recording import BEFORE
from orchestrator.worker.literals import call, literal
from orchestrator.worker.recording.definitions import constant

MOST_LITERAL_ELEMENTS, LONGEST_TEXT = 32, 20_000
DATA = "def saved("  # where a case's loader begins
REBUILT = """def rebuilt(kind, **state):
    made = kind.__new__(kind)
    if isinstance(made, torch.nn.Module):
        torch.nn.Module.__init__(made)
    vars(made).update(state)
    return made"""


class CannotSpell(Exception):
    pass


def spelled_case(case: Any, folder: Path) -> str:
    """Large tensors are drawn anew, so only a run can tell whether it still shows the bug."""
    text = Path(str(case.__file__)).read_text("utf-8")
    model = text[text.rindex("class Captured(") : text.rindex("def get_model(")].strip()
    later = sorted(folder.glob("call_*.pt"), key=lambda path: (len(path.name), path.name))
    inputs = [case.saved(name)["inputs"] for name in (BEFORE, *(x.name for x in later))]
    functions = [Speller(case).function("get_model", "return Captured({})", [case.saved()["held"]])]
    name, line = ("get_calls", "yield {}") if later else ("get_inputs", "return {}")
    functions.append(Speller(case).function(name, line, inputs))
    if sum(map(len, functions)) > LONGEST_TEXT:
        raise CannotSpell("its data is too long")
    helpers = [REBUILT] if "rebuilt(" in "".join(functions) else []
    return text[: text.rindex(DATA)] + "\n\n\n".join([*helpers, model, *functions]) + "\n"


class Speller:
    def __init__(self, case: ModuleType) -> None:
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
        if text := constant(value) or self.known.get(id(value)):
            return text
        if inspect.isclass(value) or inspect.isroutine(value):
            return self._imported(value)
        self.uses[id(value)] += 1
        if id(value) not in self.names:
            text, marks = self._expression(value), list(_marks(value))
            if id(value) not in self.shared and not marks:
                return text
            self.names[id(value)] = name = f"value_{len(self.names)}"
            self.lines += [f"{name} = {text}", *(mark.format(name) for mark in marks)]
        return self.names[id(value)]

    def _expression(self, value: Any) -> str:
        kind = type(value)
        if kind is torch.nn.Parameter:
            return f"torch.nn.Parameter({_tensor(value)}, {value.requires_grad})"
        if kind is torch.Tensor:
            return _tensor(value) + (".requires_grad_()" if value.requires_grad else "")
        if kind in (list, tuple, set, torch.Size):
            parts = f"[{', '.join(map(self.spell, value))}]"
            return parts if kind is list else f"{self.spell(kind)}({parts})"
        if kind in (dict, OrderedDict, defaultdict):
            parts = (
                "{" + ", ".join(f"{self.spell(k)}: {self.spell(x)}" for k, x in value.items()) + "}"
            )
            factory = f"{self.spell(value.default_factory)}, " if kind is defaultdict else ""
            return parts if kind is dict else f"{self.spell(kind)}({factory}{parts})"
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return call(self.spell(kind), *map(self.spell, value))
        if isinstance(value, enum.Enum):
            return f"{self.spell(kind)}.{value.name}"
        if kind.__new__ is not object.__new__ or kind is object:
            raise CannotSpell(f"it holds a {kind.__name__}")
        blank = vars(torch.nn.Module()) if isinstance(value, torch.nn.Module) else {}
        state = {k: x for k, x in vars(value).items() if k not in blank or x != blank[k]}
        state.pop("_is_torch_compile", None)
        return call(
            "rebuilt", self.spell(kind), *(f"{k}={self.spell(x)}" for k, x in state.items())
        )

    def _imported(self, value: Any) -> str:
        name = value.__name__
        for home in ("builtins", "torch.nn", "torch.nn.functional", "torch", value.__module__):
            if getattr(sys.modules.get(home), name, None) is value:
                is_loaded = home.partition(".")[0] in ("builtins", "torch")
                if not (is_loaded or f"import {home}" in self.lines):
                    self.lines.append(f"import {home}")
                return f"{home}.{name}".removeprefix("builtins.")
        raise CannotSpell(f"{name} has no name to go by")


def _tensor(x: torch.Tensor) -> str:
    if x.layout != torch.strided or x.is_nested or x.is_quantized or x.is_meta:
        raise CannotSpell("it holds a special tensor")
    options: dict[str, Any] = {} if x.dtype == torch.get_default_dtype() else {"dtype": x.dtype}
    options |= {} if x.is_cpu else {"device": str(x.device)}
    x = x.detach()
    if 0 < x.numel() <= MOST_LITERAL_ELEMENTS:
        text = call("torch.tensor", literal(x), **options)
    elif not x.numel() or x.is_complex() or x.min() == x.max():
        text = call(
            "torch.full", literal(x.shape), literal(x.flatten()[0] if x.numel() else 0), **options
        )
    elif x.is_floating_point():
        low, high = (float(f"{end:.3g}") for end in x.nan_to_num(0, 0, 0).aminmax())
        text = f"{call('torch.empty', literal(x.shape), **options)}.uniform_({low}, {high})"
    else:
        text = call(
            "torch.randint", str(int(x.min())), str(int(x.max()) + 1), literal(x.shape), **options
        )
    if x.is_contiguous() or 0 in x.stride():
        return text
    strided = call("torch.empty_strided", literal(x.shape), literal(x.stride()), **options)
    return f"{strided}.copy_({text})"


def _marks(value: Any) -> Iterator[str]:
    if isinstance(value, torch.Tensor):
        for axis in sorted(getattr(value, "_dynamo_dynamic_indices", ())):
            yield f"torch._dynamo.mark_dynamic({{}}, {axis})"
        if value.grad is not None:
            yield f"{{}}.grad = {_tensor(value.grad)}"

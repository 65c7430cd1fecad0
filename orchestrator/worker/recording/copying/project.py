"""Find the variables of a project's importable modules that a call may read."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, is_dataclass
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import torch

from orchestrator.worker.recording import origins
from orchestrator.worker.recording.private import uncompiled

DATA = (bool, int, float, str, list, dict, set, SimpleNamespace, torch.Tensor, torch.nn.Module)


@dataclass
class ProjectVariables:
    """A variable counts if code that the call reaches has its module, and spells its name."""

    modules: dict[str, ModuleType] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)
    followed: dict[int, Any] = field(default_factory=dict)

    def note_names(self, code: CodeType) -> None:
        self.names.update(code.co_names)
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                self.note_names(inner)

    def follow(self, value: Any) -> None:
        if id(value) in self.followed:
            return
        self.followed[id(value)] = value
        if origins.is_of_project(value):
            self.modules[value.__name__] = value
        elif inspect.isclass(value):
            for kind in filter(_is_of_project, value.__mro__):
                for method in origins.methods_of(kind):
                    self.follow(method)
        elif inspect.isfunction(raw := origins.unwrapped(value)) and _is_of_project(raw):
            self.note_names(raw.__code__)
            self.follow(sys.modules[raw.__module__])

    def variables(self) -> list[tuple[ModuleType, str]]:
        before = 0
        while before < (before := len(self.followed)):
            for module, name in list(self._named()):
                self.follow(vars(module)[name])
        return [(x, name) for x, name in self._named() if _may_differ(vars(x)[name])]

    def _named(self) -> Iterator[tuple[ModuleType, str]]:
        for module in self.modules.values():
            names = sorted(self.names & vars(module).keys())
            yield from ((module, name) for name in names if not name.startswith("__"))


def _is_of_project(definition: Any) -> bool:
    return origins.is_of_project(sys.modules.get(definition.__module__))


def _may_differ(value: Any) -> bool:
    """Not a sentinel, whose copy would be another."""
    if inspect.isfunction(value):  # one that was patched in
        home = sys.modules.get(value.__module__)
        return not origins.is_importable(home) and uncompiled(value) is value
    if inspect.isclass(value):
        return False
    is_record = (
        is_dataclass(value) or _is_of_project(type(value)) or type(value).__name__ == "Namespace"
    )
    return (
        isinstance(value, DATA)
        or hasattr(type(value), "__array__")
        or (is_record and bool(getattr(value, "__dict__", None)))
    )

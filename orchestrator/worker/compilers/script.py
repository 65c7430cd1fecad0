"""The lines of a reproducer that compile its model, gathered stage by stage."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from orchestrator.protocol import Failure


@dataclass(frozen=True)
class Traits:
    """What a model has that its script must provide for. The plainer, the shorter the script."""

    keywords: bool = False  # or inputs that are not plain tensors
    dynamic: bool = False
    strided: bool = False
    mutates_inputs: bool = False
    has_state: bool = False
    original: bool = False  # the script loads the original case as `case`
    sequence: bool = False  # the script has get_calls() in place of get_inputs()


@dataclass
class Script:
    """The body of `compile_model(model, inputs)`. It must end by returning a callable.

    With `keywords` or `dynamic` in its traits, those names and `dynamic_shapes` are at hand too.
    """

    traits: Traits
    failure: Failure
    imports: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    after_calls: list[str] = field(default_factory=list)
    portable: set[str] = field(default_factory=set)  # modules of worker/portable to carry
    needs_project: bool = False
    sets_reference: bool = False  # to a global `reference` that takes eager's place
    artifact: str = "model"

    def add(self, *lines: str) -> None:
        self.lines += lines

    def assign(self, name: str, expression: str) -> None:
        self.add(f"{name} = {expression}")
        self.artifact = name

    def use(self, module: str, *names: str) -> None:
        self.imports.append(f"from {module} import {', '.join(names)}")

    def use_portable(self, module: str, *names: str) -> None:
        self.portable.add(module)
        self.use(module, *names)

    def use_own(self, reference: str) -> str:
        """Imports the user's `module:attribute`, and returns how the script names it."""
        module, _, attribute = reference.partition(":")
        self.imports.append(f"import {module}")
        self.needs_project = True
        return f"{module}.{attribute}"


def call(function: str, *arguments: str, **options: Any) -> str:
    """`arguments` are source text, and `options` are values."""
    return f"{function}({', '.join([*arguments, *keywords(options)])})"


def keywords(options: Mapping[str, Any]) -> list[str]:
    return [
        f"{name}={literal(value)}" if name.isidentifier() else f"**{literal({name: value})}"
        for name, value in options.items()
    ]


def literal(value: Any) -> str:
    if isinstance(value, float) and str(value).lstrip("-") in ("inf", "nan"):
        return f'float("{value}")'
    if isinstance(value, str) and value.isprintable() and not {'"', "\\"} & set(value):
        return f'"{value}"'
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    return repr(value)

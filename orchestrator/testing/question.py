"""What assert_matches was given."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from orchestrator.testing.copies import uncompiled
from orchestrator.worker.portable.case import Call

OF_COMPILING = {"torch_backend", "options", "stages", "disable", "fullgraph", "dynamic"}
OF_FUNCTIONS = ("compiler", "torch_backend", "runner")


@dataclass
class Question:
    function: Any
    args: Any
    kwargs: Any
    reference: Any
    compiler: Any
    reduce: bool
    settings: dict[str, Any]
    is_compiled: bool = False  # by the caller, and the reference is what it was made of

    @property
    def name(self) -> str:
        own = getattr(self.function, "_name", None) or getattr(self.function, "__name__", None)
        return re.sub(r"\W", "", own if isinstance(own, str) else type(self.function).__name__)

    @property
    def call(self) -> Call:
        return Call(tuple(self.args), dict(self.kwargs or {}))

    @property
    def keys(self) -> dict[str, Any]:
        """Those of a backend. Functions may stand for the names of some."""
        default = "inductor" if self.reference is None else "eager"
        return {**self.settings, "compiler": default if self.compiler is None else self.compiler}

    @property
    def functions(self) -> dict[str, Any]:
        given = ((key, self.keys.get(key)) for key in OF_FUNCTIONS)
        return {key: x for key, x in given if callable(x) or isinstance(x, list | tuple)}


def as_meant(question: Question) -> Question:
    """What torch.compile gave has its settings already, and is held to what it was given."""
    plain = uncompiled(question.function)
    if plain is question.function or question.reference is not None:
        return question
    if question.compiler is not None or question.settings.keys() & OF_COMPILING:
        return replace(question, function=plain)
    from orchestrator.worker.compilers.inductor.private import why_disabled

    if reason := why_disabled():
        raise RuntimeError(f"assert_matches: nothing was judged, since {reason}")
    # Each other size would be another compile, and would use up the caller's recompiles.
    settings = {"varied_runs": False, **question.settings}
    return replace(question, reference=plain, settings=settings, is_compiled=True)


def refuse_mistakes(question: Question) -> None:
    def refuse(name: str, wanted: str, value: object) -> None:
        raise TypeError(f"assert_matches: {name} must be {wanted}, not {type(value).__name__}")

    if not callable(question.function):
        refuse("function", "a function or a module", question.function)
    if not isinstance(question.args, list | tuple):
        refuse("args", "a list of arguments, such as [x]", question.args)
    if not isinstance(question.kwargs, Mapping | None):
        refuse("kwargs", "a dict", question.kwargs)
    if not (question.reference is None or callable(question.reference)):
        refuse("reference", "a function or a module", question.reference)
    for name in ("function", "reference"):
        kind = getattr(question, name)
        if isinstance(kind, type) and issubclass(kind, torch.nn.Module | torch.autograd.Function):
            form = "(...)" if issubclass(kind, torch.nn.Module) else ".apply"
            raise TypeError(f"assert_matches: {name} is a class. Give {kind.__name__}{form}")
    if question.keys["compiler"] == "eager" and question.reference in (None, question.function):
        raise ValueError("assert_matches: the function would be held to itself. Give a reference")

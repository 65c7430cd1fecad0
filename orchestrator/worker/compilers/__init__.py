"""One package per compiler. Only its wording is imported before a backend names it."""

from __future__ import annotations

import pkgutil
from typing import TYPE_CHECKING

from orchestrator.model.built_in import BUILT_IN

if TYPE_CHECKING:
    from orchestrator.worker.compilers.base import Compiler


def compiler_class(name: str) -> type[Compiler]:
    where = BUILT_IN[name].where if name in BUILT_IN else "plugin:Plugin"
    return pkgutil.resolve_name(f"{__name__}.{where}")


def warm_up(name: str) -> None:
    """Pays, once, for all that the first compile in a process costs."""
    import torch

    layers = torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Softmax(-1)
    model, inputs = torch.nn.Sequential(*layers).eval(), (torch.ones(2, 8),)
    with torch.no_grad():
        exported = torch.export.export(model, inputs)
        exported.module()(*inputs)
        compiler_class(name).warm_up(model, inputs, exported)

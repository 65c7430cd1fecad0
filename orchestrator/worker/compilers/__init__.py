"""One package per compiler. Only its wording is imported before a backend names it."""

from __future__ import annotations

import pkgutil
from typing import TYPE_CHECKING

from orchestrator.worker.compilers.wording import Wording

if TYPE_CHECKING:
    from orchestrator.worker.compilers.base import Compiler

BUILT_IN = {
    "inductor": "inductor.compiler:Inductor",
    "aoti": "inductor.aoti:AotInductor",
    "executorch": "executorch.compiler:ExecuTorch",
    "tvm": "tvm.compiler:Tvm",
}
# Every compiler's wording holds for every failure, since a function compiler may wrap any of them.
_PACKAGES = [x.name for x in pkgutil.iter_modules(__path__, f"{__name__}.") if x.ispkg]
WORDING: Wording = sum((pkgutil.resolve_name(f"{x}:WORDING") for x in _PACKAGES), Wording())


def compiler_class(name: str) -> type[Compiler]:
    return pkgutil.resolve_name(f"{__name__}.{BUILT_IN.get(name, 'plugin:Plugin')}")


def warm_up(name: str) -> None:
    """Pays, once, for all that the first compile in a process costs."""
    import torch

    layers = torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Softmax(-1)
    model, inputs = torch.nn.Sequential(*layers).eval(), (torch.ones(2, 8),)
    with torch.no_grad():
        exported = torch.export.export(model, inputs)
        exported.module()(*inputs)
        compiler_class(name).warm_up(model, inputs, exported)

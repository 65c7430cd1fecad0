"""One module per compiler. Each is imported only when a backend names it."""

from __future__ import annotations

import importlib

import torch

from orchestrator.worker.compilers.base import Compiler

CLASSES = {
    "inductor": "Inductor",
    "aoti": "AotInductor",
    "executorch": "ExecuTorch",
    "tvm": "Tvm",
    "plugin": "Plugin",
}


def compiler_class(name: str) -> type[Compiler]:
    module = name if name in CLASSES else "plugin"
    return getattr(importlib.import_module(f"{__name__}.{module}"), CLASSES[module])


def warm_up(name: str) -> None:
    """Pays, once, for all that the first compile in a process costs."""
    layers = torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Softmax(-1)
    model, inputs = torch.nn.Sequential(*layers).eval(), (torch.ones(2, 8),)
    with torch.no_grad():
        exported = torch.export.export(model, inputs)
        exported.module()(*inputs)
        compiler_class(name).warm_up(model, inputs, exported)

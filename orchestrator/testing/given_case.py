"""A caller's function and arguments, as a case."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from orchestrator.testing.copies import Original
from orchestrator.worker.portable.case import Call, Case


class Function(torch.nn.Module):
    """It holds what the function reaches, so that the judge sees those weights and that state."""

    shares_tensors = True  # with the function, so none may be replaced

    def __init__(self, function: Callable[..., Any], held: dict[str, Any]) -> None:
        super().__init__()
        self._function = function
        holding(held, self)
        self.training = any(x.training for x in self.children())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


def holding(held: dict[str, Any], module: torch.nn.Module | None = None) -> torch.nn.Module:
    module = torch.nn.Module() if module is None else module
    for name, value in held.items():
        name = f"{name}_" if hasattr(module, name) else name
        if not torch.is_tensor(value):
            setattr(module, name, value)
        elif value.requires_grad or isinstance(value, torch.nn.Parameter):
            module._parameters[name] = value
        else:
            module.register_buffer(name, value)
    return module


class GivenCase:
    """Each model and each call is a new copy, so the caller's own are never run."""

    def __init__(self, function: Any, reference: Any, call: Call, training: bool | None) -> None:
        # A kernel and its reference are two functions, and each may count its own calls.
        is_kernel = reference is not None
        self.function, self.call = Original(function, is_kernel, not is_kernel), Original(call)
        self.reference = Original(reference, True, in_eager=True) if is_kernel else None
        self.training, self.keeps_devices = training, False

    def case(self, **settings: Any) -> Case:
        definitions = SimpleNamespace(
            get_model=lambda: self.model(self.reference or self.function),
            get_inputs=lambda: self.call.copied()[0],
            keep_models=True,
            keep_devices=self.keeps_devices,
        )
        if self.reference:
            definitions.ModelNew = lambda: self.model(self.function)
        return Case(definitions, "call", **settings)

    def model(self, original: Original) -> torch.nn.Module:
        value, held = original.copied()
        model = value if isinstance(value, torch.nn.Module) else Function(value, held)
        return model if self.training is None else model.train(self.training)

    def close(self) -> None:
        for original in filter(None, (self.function, self.reference, self.call)):
            original.close()

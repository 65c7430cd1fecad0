"""Run a model in float64, as the second opinion on a value that is out of tolerance."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from orchestrator.worker.portable.case import Call

aten = torch.ops.aten


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


class Widener:
    """Widens whole storages. `.double()` packs strides and breaks aliasing, and the run could
    then agree with a miscompiled one."""

    def __init__(self) -> None:
        self.storages: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self.tensors: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def tensor(self, x: torch.Tensor) -> torch.Tensor:
        if wide_dtype(x.dtype) == x.dtype:
            return x
        if id(x) not in self.tensors:
            storage, plain = x.untyped_storage(), x.detach().resolve_conj().resolve_neg()
            if storage._cdata not in self.storages:
                whole = plain.as_strided((storage.nbytes() // x.element_size(),), (1,), 0)
                self.storages[storage._cdata] = whole, whole.to(wide_dtype(x.dtype))
            wide = self.storages[storage._cdata][1]
            view = wide.as_strided(x.shape, x.stride(), x.storage_offset()).detach()
            self.tensors[id(x)] = x, view.requires_grad_(x.requires_grad)
        return self.tensors[id(x)][1]

    def call(self, call: Call) -> Call:
        return pytree.tree_map_only(torch.Tensor, self.tensor, call)

    def model(self, model: Any) -> Any:
        for module in model.modules():
            for table in (module._parameters, module._buffers, vars(module)):
                for name, value in table.items():
                    if isinstance(value, torch.Tensor):
                        table[name] = self.tensor(value)
        return model


class InFloat64(TorchDispatchMode):
    """Every operator computes in float64. A cast that the model asks for still rounds."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is aten.view.dtype:
            raise TypeError("a model that reads the bits of its values has no float64 form")
        if func is not aten._to_copy.default and not func._schema.is_mutable:
            args, kwargs = pytree.tree_map(_widen, (args, kwargs))
        return pytree.tree_map(_widen, func(*args, **(kwargs or {})))


def _widen(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return wide_dtype(value)
    return value.to(wide_dtype(value.dtype)) if isinstance(value, torch.Tensor) else value

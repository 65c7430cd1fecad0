"""Put values on a device just as they were, and wait for what runs there."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import Any

import torch
from torch.utils import _pytree as pytree


class Mover:
    """`x.to(device)` packs a strided tensor, parts it from its aliases and drops its marks."""

    def __init__(self, device: str) -> None:
        self.device = torch.empty(0, device=device).device
        # Each original is held on to, so that nothing else can take its id.
        self.moved: dict[int, tuple[Any, Any]] = {}
        self.storages: dict[int, Any] = {}

    def __call__(self, value: Any) -> Any:
        if id(value) not in self.moved:
            self.moved[id(value)] = value, value
            self.moved[id(value)] = value, self._move(value)
        return self.moved[id(value)][1]

    def _move(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value if value.device == self.device or value.is_meta else self._tensor(value)
        if isinstance(value, torch.nn.Module):
            return value.to(self.device)
        if isinstance(value, type | ModuleType):
            return value
        parts, structure = pytree.tree_flatten(value, is_leaf=lambda part: part is not value)
        if structure.is_leaf():
            return self._object(value)
        return pytree.tree_unflatten(map(self, parts), structure) if self._moves(parts) else value

    def _moves(self, parts: Any) -> bool:
        return any(self(part) is not part for part in parts)

    def _object(self, value: Any) -> Any:
        """A dataclass, or whatever else holds tensors as attributes or items."""
        slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
        attributes = {name: getattr(value, name) for name in slots if hasattr(value, name)}
        attributes |= getattr(value, "__dict__", {})
        items = dict(enumerate(value)) if isinstance(value, list) else {}
        if isinstance(value, dict):
            items = value
        if not self._moves([*attributes.values(), *items.values()]):
            return value
        twin = copy.copy(value)
        for name, part in attributes.items():
            if self(part) is not part:
                object.__setattr__(twin, name, self(part))
        for key, part in items.items():
            twin[key] = self(part)
        return twin

    def _tensor(self, x: torch.Tensor) -> torch.Tensor:
        # A caller may have gradients off, and what is tied by autograd must stay tied.
        with torch.enable_grad():
            twin = self._view(x) if _is_plain(x) else x.detach().to(self.device)
        if isinstance(x, torch.nn.Parameter):
            twin = torch.nn.Parameter(twin, x.requires_grad)
        if twin.is_leaf:
            twin.requires_grad_(x.requires_grad)
        for name, mark in vars(x).items():
            if "dynamo" in name or _is_plain(x):
                setattr(twin, name, copy.copy(mark))
        return twin

    def _view(self, x: torch.Tensor) -> torch.Tensor:
        layout, base = (x.shape, x.stride(), x.storage_offset()), x._base
        if base is not None and _is_plain(base) and _reading(base) == _reading(x):
            with torch.set_grad_enabled(not x.is_leaf):
                return self(base).as_strided(*layout)
        storage = x.untyped_storage()
        if storage._cdata not in self.storages:
            whole = torch.empty(0, dtype=torch.uint8, device=x.device).set_(storage)
            self.storages[storage._cdata] = whole.to(self.device).untyped_storage()
        twin = torch.empty(0, dtype=x.dtype, device=self.device)
        twin.set_(self.storages[storage._cdata], x.storage_offset(), x.shape, x.stride())
        torch._C._set_conj(twin, x.is_conj())
        torch._C._set_neg(twin, x.is_neg())
        # Only what is no leaf may be changed in place.
        return twin if x.is_leaf else twin.copy_(x)


def _is_plain(x: torch.Tensor) -> bool:
    is_special = x.is_quantized or x.is_nested or x._is_zerotensor()
    return (
        type(x) in (torch.Tensor, torch.nn.Parameter)
        and x.layout == torch.strided
        and not is_special
    )


def _reading(x: torch.Tensor) -> object:
    return x.dtype, x.is_conj(), x.is_neg()


@contextmanager
def cpu_by_default() -> Iterator[torch.device | None]:
    """Gives the default device that it found, if that is another."""
    found = torch.get_default_device()
    with nullcontext() if found.type == "cpu" else torch.device("cpu"):
        yield None if found.type == "cpu" else found


def synchronize() -> None:
    """A kernel's error is raised by whichever call comes next, unless it is waited for."""
    if is_using_gpu():
        torch.cuda.synchronize()


def is_using_gpu() -> bool:
    """Tracing initialises CUDA wherever it is there, so that alone tells nothing."""
    is_up = torch.backends.cuda.is_built() and torch.cuda.is_initialized()
    return bool(is_up and torch.cuda.memory_reserved())

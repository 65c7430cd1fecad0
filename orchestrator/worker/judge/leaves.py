"""Take any value that a model takes or returns apart, into leaves with names and addresses."""

from __future__ import annotations

import dataclasses
import enum
import inspect
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.model.mismatch import Address
from orchestrator.worker.portable.case import Call
from orchestrator.worker.subclasses import inner_tensors

DEEPEST_NESTING = 32
Part = tuple[Any, str, Any]  # its key, the Python that reaches it, and the value


@dataclass(frozen=True)
class Opaque:
    """Stands for a leaf of which nothing but its type can be compared, such as a function."""

    kind: str


@dataclass
class Leaves:
    structure: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    addresses: dict[str, Address] = field(default_factory=dict)

    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: x for name, x in self.values.items() if isinstance(x, torch.Tensor)}

    def add(self, name: str, value: Any, address: Address) -> None:
        # {"a": {"b": x}, "a.b": y} has two leaves that read the same.
        name = f"{name} at {address.path}" if name in self.values else name
        self.values[name], self.addresses[name] = value, address


def of_output(output: Any) -> Leaves:
    found: list[tuple[str, str, Any]] = []
    leaves = Leaves(_walk(output, "", "", found, ()))
    positions: dict[int, int] = {}
    with suppress(RecursionError):
        positions = {id(x): i for i, x in reversed(list(enumerate(pytree.tree_leaves(output))))}
    for name, path, value in found:
        address = Address(path, position=positions.get(id(value)))
        leaves.add(f"output {name.lstrip('.') or 0}", value, address)
    return leaves


def of_inputs(call: Call, whole: bool = False) -> Leaves:
    """A nested tensor is taken apart into its rows, unless it is wanted `whole`."""
    leaves = Leaves()
    for key, argument in (*enumerate(call.args), *call.kwargs.items()):
        found: list[tuple[str, str, Any]] = []
        _walk(argument, f"input {key}", f"[{key!r}]", found, (), whole)
        for name, path, value in found:
            leaves.add(name, value, Address(path, "args" if isinstance(key, int) else "kwargs"))
    return leaves


def dataclasses_in(value: Any) -> set[type]:
    return {type(x) for x in _within(value, ()) if dataclasses.is_dataclass(x)}


def _walk(
    value: Any, name: str, path: str, found: list, owners: tuple[int, ...], whole: bool = False
) -> str:
    """Returns a description of the value's structure."""
    kind = "Tensor" if isinstance(value, torch.Tensor) else type(value).__name__
    parts = _parts(value, owners)
    if isinstance(value, torch.Tensor) and value.is_nested and not whole:
        kind = "Jagged" if value.layout == torch.jagged else "Nested"
        parts = [(index, f".unbind()[{index}]", row) for index, row in enumerate(value.unbind())]
    if parts is None:
        comparable = type(value).__eq__ is not object.__eq__ and not _is_container(value)
        is_named = value is None or isinstance(value, type | enum.Enum | torch.dtype | torch.layout)
        is_plain = is_named or (comparable and not inspect.isroutine(value))
        found.append((name, path, value if is_plain else Opaque(kind)))
        found += [(name + step, path + step, x) for step, x in further_tensors(value)]
        return kind
    inner = []
    for key, step, part in parts:
        described = _walk(part, f"{name}.{key}", path + step, found, (*owners, id(value)), whole)
        inner.append(described if isinstance(value, list | tuple) else f"{key}={described}")
    return f"{kind}({', '.join(inner)})"


def further_tensors(value: Any) -> list[tuple[str, torch.Tensor]]:
    """A subclass that wraps several stands for its first, and the others are leaves beside it."""
    return list(inner_tensors(value).items())[1:]


def _is_container(value: Any) -> bool:
    return isinstance(value, Mapping | list | tuple | deque)


def _parts(value: Any, owners: tuple[int, ...]) -> list[Part] | None:
    if id(value) in owners or len(owners) >= DEEPEST_NESTING:
        return None
    if isinstance(value, Mapping):
        return [(key, f"[{key!r}]", value[key]) for key in sorted(value, key=str)]
    if _is_container(value):
        return [(index, f"[{index}]", part) for index, part in enumerate(value)]
    is_code = inspect.isroutine(value) or inspect.ismodule(value) or inspect.isclass(value)
    if is_code or isinstance(
        value, torch.Tensor | torch.nn.Module | torch.optim.Optimizer | enum.Enum
    ):
        return None
    if dataclasses.is_dataclass(value):
        names = [part.name for part in dataclasses.fields(value)]
        return [(name, f".{name}", getattr(value, name)) for name in names]
    parts = [(name, f".{name}", getattr(value, name)) for name in attributes(value)]
    # An object's own == is trusted, unless it would have to compare tensors.
    held = (x for *_, part in parts for x in _within(part, (*owners, id(value))))
    if type(value).__eq__ is object.__eq__ or any(map(torch.is_tensor, held)):
        return parts or None
    return None


def attributes(value: Any) -> list[str]:
    slotted = (kind for kind in type(value).__mro__ if "__slots__" in vars(kind))
    slots = [k for kind in slotted for k, x in vars(kind).items() if inspect.ismemberdescriptor(x)]
    names = {*getattr(value, "__dict__", ()), *slots}
    return sorted(name for name in names if not name.startswith("__") and hasattr(value, name))


def _within(value: Any, owners: tuple[int, ...]) -> Iterator[Any]:
    yield value
    for *_, part in _parts(value, owners) or ():
        yield from _within(part, (*owners, id(value)))

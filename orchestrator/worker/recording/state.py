"""Find all that a call can reach: its arguments, its module, its closure and its globals.

It runs none of the program's code, so it reads `vars` and never a property.
"""

from __future__ import annotations

import functools
import inspect
import io
import logging
import sys
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch

from orchestrator.worker.judge.holdings import LIBRARIES, PLAIN, SET_BY_COMPILERS, STATEFUL
from orchestrator.worker.recording import origins
from orchestrator.worker.recording.private import uncompiled
from orchestrator.worker.subclasses import inner_tensors

MOST_PLACES = 100_000
MOST_ITEMS = 256  # of a longer container only the ends are looked at, unless it holds tensors
MOST_TENSORS = 8192
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
TABLES = ("_parameters", "_buffers", "_modules")
OF_EVERY_MODULE = frozenset(vars(torch.nn.Module())) - {"training"}
CONTAINERS = (dict, list, tuple, deque)


class Place(NamedTuple):
    value: Any
    owner: Any = None
    key: Any = None
    table: str = ""  # the owner's attribute that has it as an item. "[]" for the owner itself

    @property
    def is_code(self) -> bool:
        """Which is followed, but never compared."""
        return self.table in HOOKS or is_code(self.value)


def is_code(value: Any) -> bool:
    kinds = FunctionType, MethodType, CodeType, ModuleType, type, functools.partial
    return issubclass(type(value), kinds)


def reachable(roots: dict[str, Any]) -> dict[str, Place]:
    """By name, the nearest first. What has several names is looked into under the first."""
    found = {name: Place(uncompiled(value)) for name, value in roots.items()}
    waiting, seen, variables = deque(found), set[int](), set[object]()
    while waiting and len(found) < MOST_PLACES:
        value = found[name := waiting.popleft()].value
        if id(value) in seen:
            continue
        seen.add(id(value))
        for inner, place in _parts(name, value):
            if is_code(value):
                if (variable := (id(place.owner), place.key)) in variables:
                    continue
                variables.add(variable)
            while inner in found:
                inner += "'"
            if issubclass(type(place.value), PLAIN):
                found[inner] = place
            else:
                found[inner] = place._replace(value=uncompiled(place.value))
                waiting.append(inner)
    return found


def _parts(name: str, value: Any) -> Iterator[tuple[str, Place]]:
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        if value.requires_grad and value.is_leaf:
            yield f"{name}.grad", Place(value.grad, value, "grad")
        for step, inner in inner_tensors(value).items():
            yield name + step, Place(inner, value, step)
    elif is_code(value):
        yield from _of_code(name, value)
    elif issubclass(kind, CONTAINERS):
        for key, part in _items(value):
            yield f"{name}.{key}", Place(part, value, key, "[]")
    elif issubclass(kind, torch.optim.Optimizer):
        yield from _of_optimizer(name, value)
    elif issubclass(kind, torch.nn.Module):
        yield from _of_module(name, value)
    elif is_looked_into(kind):
        yield from _attributes(name, value)
    if not (is_code(value) or _is_library(kind)) or issubclass(kind, torch.nn.Module):
        yield kind.__name__, Place(kind)


def _items(container: Any) -> list[tuple[Any, Any]]:
    is_table = isinstance(container, Mapping)
    size, parts = len(container), dict.items(container) if is_table else container
    first = next(iter(dict.values(container) if is_table else container), None)
    if size <= (MOST_TENSORS if issubclass(type(first), torch.Tensor) else MOST_ITEMS):
        numbered = list(enumerate(list(parts)))
    else:
        ends = range(MOST_ITEMS // 2)
        numbered = list(zip(ends, parts, strict=False))
        numbered += zip((size - 1 - x for x in ends), reversed(parts), strict=False)
    if not is_table:
        return numbered
    return [(key, part) for _, (key, part) in numbered if issubclass(type(key), PLAIN | tuple)]


def _attributes(name: str, value: Any, but: Any = ()) -> Iterator[tuple[str, Place]]:
    for key, part in list(attributes_of(value).items()):
        is_cached = isinstance(vars(type(value)).get(key), functools.cached_property)
        if isinstance(key, str) and not (key in but or key.startswith("__") or is_cached):
            yield f"{name}.{key}", Place(part, value, key)


def attributes_of(value: Any) -> dict[str, Any]:
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        members = (x for kind in type(value).__mro__ for x in vars(kind).values())
        slots = filter(inspect.ismemberdescriptor, members)
        return {x.__name__: x.__get__(value) for x in slots if hasattr(value, x.__name__)}


def _of_module(name: str, module: Any) -> Iterator[tuple[str, Place]]:
    for table in (*TABLES, *HOOKS):
        label = f"{name}.{table}" if table in HOOKS else name
        for key, part in list(dict(vars(module).get(table, {}).items()).items()):
            yield f"{label}.{key}", Place(part, module, key, table)
    if not isinstance(module, torch.fx.GraphModule):
        yield from _attributes(name, module, but=OF_EVERY_MODULE)


def _of_optimizer(name: str, optimizer: Any) -> Iterator[tuple[str, Place]]:
    """Its state goes by the parameter's number, as in a checkpoint."""
    parameters = (x for group in optimizer.param_groups for x in group["params"])
    for number, parameter in enumerate(parameters):
        yield f"{name}.params.{number}", Place(parameter)
        for key, part in optimizer.state.get(parameter, {}).items():
            yield f"{name}.state.{number}.{key}", Place(part, optimizer.state[parameter], key, "[]")
    for number, group in enumerate(optimizer.param_groups):
        for key in (key for key in group if key not in ("params", *SET_BY_COMPILERS)):
            yield f"{name}.param_groups.{number}.{key}", Place(group[key], group, key, "[]")


def _of_code(name: str, value: Any) -> Iterator[tuple[str, Place]]:
    if isinstance(value, FunctionType):
        yield from _of_function(name, value)
    elif isinstance(value, MethodType):
        yield f"{name}.self", Place(value.__self__, value, "__self__")
        yield f"{name}.function", Place(value.__func__, value, "__func__")
    elif isinstance(value, functools.partial):
        for key in ("func", "args", "keywords"):
            yield f"{name}.{key}", Place(getattr(value, key), value, key)
    elif isinstance(value, type):
        for kind in value.__mro__[:-1]:
            is_own = not origins.is_installed(_file_of(kind))
            for key, member in list(vars(kind).items()):
                part: Any = member.fget if type(member) is property else member
                part = part.__func__ if type(part) in (staticmethod, classmethod) else part
                # A method of an installed class may have been replaced.
                is_method = type(part) is FunctionType and (is_own or key == "forward")
                if is_method or (is_own and not key.startswith("_")):
                    yield f"{kind.__name__}.{key}", Place(part, kind, key)


def _of_function(name: str, function: FunctionType) -> Iterator[tuple[str, Place]]:
    code = function.__code__
    yield f"{name}.__code__", Place(code, function, "__code__")
    is_own = not origins.is_installed(code.co_filename)
    for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        # What an installed decorator keeps for itself is none of the program's state.
        if cell != CellType() and (is_own or callable(cell.cell_contents)):
            yield variable, Place(cell.cell_contents, cell, "cell_contents")
    if not is_own:
        return
    for key in ("__defaults__", "__kwdefaults__"):
        if defaults := getattr(function, key):
            yield f"{name}.{key}", Place(defaults, function, key)
    yield from _attributes(name, function)
    names, spaces, followed = names_in(code), deque([("", function.__globals__)]), set()
    while spaces:
        prefix, space = spaces.popleft()
        for key in (x for x in names if x in space and not x.startswith("__")):
            yield prefix + key, Place(part := space[key], space, key, "[]")
            if type(part) is ModuleType and part not in followed and origins.is_of_project(part):
                followed.add(part)
                spaces.append((f"{key}.", vars(part)))


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> tuple[str, ...]:
    inner = (x for part in code.co_consts if isinstance(part, CodeType) for x in names_in(part))
    return tuple(dict.fromkeys([*code.co_names, *inner]))


def _file_of(kind: type) -> str | None:
    module = sys.modules.get(str(kind.__module__))
    is_built_in = module is not None and module.__name__ in sys.builtin_module_names
    return "<frozen>" if is_built_in else getattr(module, "__file__", None)


def _is_library(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] in LIBRARIES


def is_looked_into(kind: type) -> bool:
    """Not a logger, a lock, a file or a graph, nor a part of regress."""
    home = str(kind.__module__)
    if issubclass(kind, (threading.Thread, io.IOBase, logging.Handler)):
        return False
    if home.startswith((__name__.partition(".")[0] + ".worker", "_pytest", "numpy")):
        return False
    return not _is_library(kind) or home.startswith((*STATEFUL, "torch.distributions"))

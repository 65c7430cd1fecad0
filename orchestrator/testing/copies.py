"""Copy a function or a value with all the state that it reaches, so that the caller's stays put."""

from __future__ import annotations

import copy
import dis
import inspect
import itertools
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import torch

from orchestrator.worker.portable.variation import is_dense
from orchestrator.worker.programs.tensors import span, storage_of
from orchestrator.worker.recording import private
from orchestrator.worker.watching.reads import installed_folders

CONTAINERS = list | dict | set | deque
OWNERS = torch.nn.Module | torch.optim.Optimizer
NEVER_STATE = sys.stdlib_module_names - {"types", "argparse"} | {"torch", "_pytest", "pluggy"}
WHOLE_BYTES, ALIGNMENT = 2**20, 64  # a larger storage is copied only as far as it is used
_NUMBERS = itertools.count(1)


class Original:
    """What holds no state is shared with its copies, as are locks, files and compiled code.

    With `shares_plain`, so are a function's own lists, dicts and counters that hold no tensor.
    With `in_eager`, a copy has the plain form of each part that torch.compile has wrapped.
    """

    def __init__(self, value: Any, shares_plain: bool = False, in_eager: bool = False) -> None:
        self.value, self.shares_plain, self.in_eager = value, shares_plain, in_eager
        self.wrappers: dict[int, Any] = {}  # what each of torch.compile's wraps
        self.reached: dict[int, Any] = {}
        self.variables: dict[int, str] = {}  # the names under which functions reach values
        self.remembers = False  # an earlier call may have left something in it
        self.modules: list[str] = []  # that stand for the globals of copies
        self.stateful = self._survey()

    def copied(self) -> tuple[Any, dict[str, Any]]:
        """A copy, and by name the state that its functions hold."""
        memo = {key: x for key, x in self.reached.items() if key not in self.stateful}
        own = [self.reached[key] for key in self.stateful - self.wrappers.keys()]
        memo |= _copied_tensors([x for x in own if torch.is_tensor(x)], self.variables)
        functions = [x for x in own if isinstance(x, FunctionType)]
        for function in functions:
            memo[id(function)] = self._empty_copy(function, memo)
        for key, plain in self.wrappers.items():
            memo[key] = copy.deepcopy(plain, memo)
        # A function may hold the module that holds it, so it is filled last.
        value = copy.deepcopy(self.value, memo)
        for function in functions:
            _fill(memo[id(function)], function, memo)
        return value, {name: memo[id(x)] for name, x in self.held().items() if id(x) in memo}

    def held(self) -> dict[str, Any]:
        found = ((name, self.reached[key]) for key, name in self.variables.items())
        return {name: x for name, x in found if id(x) in self.stateful and not _is_code(x)}

    def close(self) -> None:
        for name in self.modules:
            sys.modules.pop(name, None)

    def _survey(self) -> set[int]:
        """The ids of all that holds state, or reaches some."""
        holders: dict[int, list[int]] = defaultdict(list)
        stateful, waiting = [], [(self.value, not self.shares_plain)]
        while waiting:
            value, is_owned = waiting.pop()
            if id(value) in self.reached:
                continue
            self.reached[id(value)] = value
            if self.in_eager and (plain := uncompiled(value)) is not value:
                self.wrappers[id(value)] = plain
                stateful.append(id(value))
                waiting.append((plain, is_owned))
                continue
            is_plain_state = isinstance(value, CONTAINERS) or _is_array(value) or _rebinds(value)
            is_state = isinstance(value, torch.Tensor | torch.Generator | OWNERS)
            if is_state or (is_plain_state and is_owned):
                stateful.append(id(value))
            if isinstance(value, FunctionType):
                is_owned = not self.shares_plain and _is_users(value)
            for name, part in _parts(value):
                holders[id(part)].append(id(value))
                if name and name not in self.variables.values():
                    self.variables.setdefault(id(part), name)
                waiting.append((part, is_owned or isinstance(value, OWNERS)))
            self.remembers |= _may_remember(value)
        found = set(stateful)
        for key in stateful:
            stateful += [x for x in holders[key] if x not in found]
            found.update(holders[key])
        return found

    def _empty_copy(self, function: FunctionType, memo: dict[int, Any]) -> FunctionType:
        names, code = function.__globals__, function.__code__
        rebinds = not self.shares_plain and _rebinds(function)
        if rebinds or any(id(x) in self.stateful for _, x in _globals(function)):
            if id(names) not in memo:
                # Dynamo finds a function's globals by importing its module.
                module = ModuleType(name := f"regress_copy_{next(_NUMBERS)}")
                vars(module).update(names, __name__=name, __spec__=None)
                sys.modules[name], memo[id(names)] = module, vars(module)
                self.modules.append(name)
            names = memo[id(names)]
        cells = []
        for cell in function.__closure__ or ():
            is_own = cell != CellType() and (rebinds or id(cell.cell_contents) in self.stateful)
            cells.append(memo.setdefault(id(cell), CellType()) if is_own else cell)
        return FunctionType(code, names, function.__name__, None, tuple(cells))


def uncompiled(value: Any) -> Any:
    """What torch.compile was given, if it made this value."""
    return value if inspect.ismethod(value) else private.uncompiled(value)


def _fill(new: FunctionType, old: FunctionType, memo: dict[int, Any]) -> None:
    def copied(value: Any) -> Any:
        return copy.deepcopy(value, memo)

    for cell, original in zip(new.__closure__ or (), old.__closure__ or (), strict=True):
        if cell is not original:
            cell.cell_contents = copied(original.cell_contents)
    if new.__globals__ is not old.__globals__:
        new.__globals__.update({name: copied(x) for name, x in _globals(old)})
    new.__defaults__ = old.__defaults__ and tuple(map(copied, old.__defaults__))
    new.__kwdefaults__ = old.__kwdefaults__ and {
        k: copied(x) for k, x in old.__kwdefaults__.items()
    }
    new.__qualname__ = old.__qualname__
    vars(new).update({name: memo.get(id(x), x) for name, x in vars(old).items()})


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    """What a value holds. A variable of a function comes with its name."""
    if isinstance(value, FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        yield from ((name, cell.cell_contents) for name, cell in cells if cell != CellType())
        yield from _globals(value)
        defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        yield from ((f"default_{index}", x) for index, x in enumerate(defaults))
    elif inspect.ismethod(value):
        yield "owner", value.__self__
    elif isinstance(value, partial):
        yield from (("function", value.func), *value.keywords.items())
        yield from ((f"argument_{index}", x) for index, x in enumerate(value.args))
    elif isinstance(value, dict):
        yield from (("", x) for pair in list(value.items()) for x in pair)
    elif isinstance(value, CONTAINERS | tuple):
        yield from (("", x) for x in value)
    if _has_attributes(value):
        yield from (("", x) for x in vars(value).values())


def _has_attributes(value: Any) -> bool:
    if isinstance(value, OWNERS):
        return True
    home = type(value).__module__ or ""
    is_library = home.partition(".")[0] in NEVER_STATE and not home.startswith("torch.optim")
    if is_library or isinstance(value, type | torch.Tensor) or not hasattr(value, "__dict__"):
        return False
    # A library's callable object, such as a Triton kernel, is code.
    file = getattr(sys.modules.get(home), "__file__", None) or ""
    return not (callable(value) and file.startswith(tuple(installed_folders())))


def _globals(function: FunctionType) -> list[tuple[str, Any]]:
    steps = _instructions(function.__code__) if _is_users(function) else ()
    names = dict.fromkeys(x.argval for x in steps if x.opname in ("LOAD_GLOBAL", "STORE_GLOBAL"))
    return [(name, function.__globals__[name]) for name in names if name in function.__globals__]


def _rebinds(value: Any) -> bool:
    if not (isinstance(value, FunctionType) and _is_users(value)):
        return False
    return any(
        x.opname == "STORE_GLOBAL"
        or (x.opname == "STORE_DEREF" and x.argval in value.__code__.co_freevars)
        for x in _instructions(value.__code__)
    )


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in (x for x in code.co_consts if isinstance(x, CodeType)):
        yield from _instructions(inner)


def _is_users(function: FunctionType) -> bool:
    return not function.__code__.co_filename.startswith(("<frozen", *installed_folders()))


def _is_code(value: Any) -> bool:
    return isinstance(value, FunctionType | partial) or inspect.ismethod(value)


def _may_remember(value: Any) -> bool:
    if isinstance(value, torch.library.CustomOpDef):
        return Original(value._init_fn).remembers
    if not (isinstance(value, FunctionType) and _is_users(value)):
        return hasattr(type(value), "cache_info")
    has_table = any(isinstance(part, CONTAINERS) for _, part in _parts(value))
    return has_table or _rebinds(value) or bool(vars(value).keys() - {"__wrapped__"})


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__array_interface__") and getattr(value, "ndim", 0) > 0


def _copied_tensors(tensors: list[torch.Tensor], variables: dict[int, str]) -> dict[int, Any]:
    """They keep their strides, their marks, and the memory that they share."""
    copies, by_storage = {}, defaultdict(list)
    for x in tensors:
        if is_dense(x) and not (x.is_conj() or x.is_neg()):
            by_storage[storage_of(x)].append(x)
        elif not x.is_leaf:
            copies[id(x)] = x.detach().clone().requires_grad_()
    for sharers in by_storage.values():
        storage, start = sharers[0].untyped_storage(), 0
        if storage.nbytes() > WHOLE_BYTES:
            starts = [x.storage_offset() * x.element_size() for x in sharers]
            end = max(at + span(x.detach()).nbytes for at, x in zip(starts, sharers, strict=True))
            start = min(starts) // ALIGNMENT * ALIGNMENT
            storage = storage[start:end]
        storage = storage.clone()
        for x in sharers:
            offset = x.storage_offset() - start // x.element_size()
            new = torch.empty(0, dtype=x.dtype, device=x.device)
            new = new.set_(storage, offset, x.shape, x.stride()).requires_grad_(x.requires_grad)
            # The judge takes the gradients of parameters, and a closure's weight is one.
            if isinstance(x, torch.nn.Parameter) or (x.requires_grad and id(x) in variables):
                new = torch.nn.Parameter(new, x.requires_grad)
            if x.is_leaf and x.grad is not None:
                new.grad = x.grad.detach().clone()
            vars(new).update({name: copy.copy(mark) for name, mark in vars(x).items()})
            copies[id(x)] = new
    return copies

"""Find all that a model and a call's inputs hold: containers, attributes, optimizers, tensors."""

from __future__ import annotations

import enum
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from orchestrator.model.mismatch import Address
from orchestrator.worker.judge import leaves
from orchestrator.worker.judge.leaves import DEEPEST_NESTING, Leaves, Part
from orchestrator.worker.portable.case import Call

# The judge runs the very text that a script has. It leaves out attributes that are private or
# cached, since code that knows it is being compiled often does without those.
OUTLINE = """def outline(x):
    kind, plain = type(x).__name__, (int, float, complex, str, bytes, tuple, torch.dtype)
    if torch.is_tensor(x):
        return f"{x.dtype} of shape {list(x.shape)}"
    if isinstance(x, (dict, set, frozenset)):
        keys = [repr(key) if isinstance(key, plain) else type(key).__name__ for key in x]
        return f"{kind} of {', '.join(keys if isinstance(x, dict) else sorted(keys)) or 'nothing'}"
    if isinstance(x, (list, tuple)) or kind == "deque":
        return f"{kind} of length {len(x)}"
    names = [name for name in sorted(getattr(x, "__dict__", ())) if name[0] != "_"]
    names = [name for name in names if not hasattr(getattr(type(x), name, None), "attrname")]
    if x is None or isinstance(x, plain) or hasattr(x, "_value_"):
        return repr(x)
    return f"{kind} with {', '.join(names) or 'no attributes'}"
""".strip()
_defined: dict[str, Any] = {}
exec(f"import torch\n{OUTLINE}", _defined)

PLAIN = int | float | complex | str | bytes | enum.Enum | torch.dtype | torch.device | None
OF_EVERY_MODULE = frozenset(vars(torch.nn.Module())) - {"training"}
STATEFUL = ("torch.optim.", "torch.amp.", "types", "argparse")  # of torch and the standard library
LIBRARIES = sys.stdlib_module_names | {"torch"}
SET_BY_COMPILERS = ("capturable",)  # in an optimizer's groups


class Outline(str):
    """What kind of container a value is, and which keys or how many elements it has."""

    __slots__ = ()
    __repr__ = str.__str__


JUDGED_ELSEWHERE = Outline("a tensor")


@dataclass
class Walk:
    judged_elsewhere: set[int]  # the ids of tensors
    found: Leaves = field(default_factory=Leaves)
    seen: dict[int, Any] = field(default_factory=dict)  # kept alive, or an id could come again

    def visit(self, value: Any, name: str, address: Address, depth: int = 0) -> None:
        if isinstance(value, torch.Tensor):
            is_judged = id(value) in self.judged_elsewhere
            self.found.add(name, JUDGED_ELSEWHERE if is_judged else value, address)
            if isinstance(value, torch.nn.Parameter):
                self.judged_elsewhere.add(id(value))
        elif isinstance(value, PLAIN) or _is_array(value):
            self.found.add(name, value, address)
        elif not _is_looked_into(value):
            self.found.add(name, Outline(type(value).__name__), address)
        else:
            self.found.add(name, Outline(_defined["outline"](value)), address)
            if id(value) not in self.seen and depth < DEEPEST_NESTING:
                self.seen[id(value)] = value
                for key, step, part in self._parts(value):
                    inner = Address(address.path + step, address.root)
                    self.visit(part, f"{name}.{key}", inner, depth + 1)

    def _parts(self, value: Any) -> Iterator[Part]:
        if isinstance(value, Mapping):
            yield from ((k, f"[{k!r}]", x) for k, x in value.items() if _is_literal(k))
        elif isinstance(value, list | tuple | deque):
            yield from ((index, f"[{index}]", x) for index, x in enumerate(value))
        elif isinstance(value, torch.optim.Optimizer):
            yield from _of_optimizer(value)
        elif isinstance(value, torch.nn.Module):
            yield from self._of_module(value)
        else:
            yield from _of_object(value, leaves.attributes(value))

    def _of_module(self, module: torch.nn.Module) -> Iterator[Part]:
        names = [name for name in vars(module) if name not in OF_EVERY_MODULE]
        if isinstance(module, torch.fx.GraphModule):
            names = [name for name in names if torch.is_tensor(vars(module)[name])]
        yield from _of_object(module, names)
        for table in ("_parameters", "_buffers", "_modules"):
            for name, part in getattr(module, table).items():
                if id(part) not in self.judged_elsewhere:
                    yield name, f".{name}" if name.isidentifier() else f".{table}[{name!r}]", part


def held_by(model: Any, call: Call) -> Leaves:
    """But for the model's parameters and buffers, and the tensors that the call takes."""
    walk = Walk({id(x) for x in (*model.parameters(), *model.buffers())})
    walk.visit(model, "model", Address("", "model"))
    walk.judged_elsewhere |= set(map(id, leaves.of_inputs(call, whole=True).tensors().values()))
    for key, argument in (*enumerate(call.args), *call.kwargs.items()):
        root = "args" if isinstance(key, int) else "kwargs"
        walk.visit(argument, f"input {key}", Address(f"[{key!r}]", root))
    return walk.found


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__array_interface__") and hasattr(value, "dtype")


def _is_literal(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_is_literal, key))
    return key is None or type(key) in (bool, int, float, str, bytes, torch.dtype)


def _is_looked_into(value: Any) -> bool:
    """Not code, nor a logger, a lock, a file or a graph."""
    if isinstance(value, dict | list | tuple | deque | set | frozenset | torch.nn.Module):
        return True
    home = type(value).__module__ or ""
    is_library = home.partition(".")[0] in LIBRARIES
    return not isinstance(value, type) and (not is_library or home.startswith(STATEFUL))


def _of_object(value: Any, names: list[str]) -> Iterator[Part]:
    for name in names:
        is_cached = isinstance(getattr(type(value), name, None), cached_property)
        if name.isidentifier() and not is_cached:
            yield name, f".{name}", getattr(value, name)


def _of_optimizer(optimizer: torch.optim.Optimizer) -> Iterator[Part]:
    """Its state goes by parameter, and here by the parameter's number, as in a checkpoint."""
    parameters = (x for group in optimizer.param_groups for x in group["params"])
    for number, parameter in enumerate(parameters):
        step = f".state_dict()['state'].get({number}, {{}})"
        yield f"state.{number}", step, dict(optimizer.state.get(parameter, {}))
    for number, group in enumerate(optimizer.param_groups):
        for key in (key for key in group if key not in SET_BY_COMPILERS):
            yield f"param_groups.{number}.{key}", f".param_groups[{number}][{key!r}]", group[key]

"""Cases that may show a function's failure again: the call alone, or with what surrounds it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.model.mismatch import Address
from orchestrator.model.recording import Verdict, WrittenCase
from orchestrator.worker.recording import private, state
from orchestrator.worker.recording.copying.cases import CallCase
from orchestrator.worker.recording.eager import SECOND, Eager
from orchestrator.worker.recording.history import KEPT, SOMETHING, Moment
from orchestrator.worker.recording.judging import SPARE
from orchestrator.worker.recording.origins import Unsavable
from orchestrator.worker.recording.state import Place

# A reduction runs the case on other values, which may take a branch that this call did not.
ACTING = {
    *("open", "save", "savez", "savetxt", "save_file", "save_pretrained", "savefig", "to_csv"),
    *(
        "dump",
        "write_text",
        "write_bytes",
        "unlink",
        "rmtree",
        "system",
        "Popen",
        "post",
        "urlopen",
    ),
}
SECOND_DERIVATIVES = """@torch.compiler.disable
def second_derivatives(output, sources):
    sources = [x for x in torch.utils._pytree.tree_leaves(sources) if torch.is_tensor(x)]
    sources = [x for x in sources if x.requires_grad]
    for _ in range(2):
        values = [y for y in torch.utils._pytree.tree_leaves(output) if torch.is_tensor(y)]
        totals = [y.sum() for y in values if y.requires_grad]
        output = [torch.zeros_like(x) for x in sources]
        if totals:
            output = torch.autograd.grad(totals, sources, create_graph=True, materialize_grads=True)
    return [y.detach() for y in output]"""
TANGENTS = """@torch.compiler.disable
def dual(x):
    if torch.autograd.forward_ad._current_level < 0:
        torch.autograd.forward_ad.enter_dual_level()
    return torch.autograd.forward_ad.make_dual(x, torch.ones_like(x))


@torch.compiler.disable
def tangents(output):
    values = [y for y in torch.utils._pytree.tree_leaves(output) if torch.is_tensor(y)]
    pairs = [torch.autograd.forward_ad.unpack_dual(y) for y in values]
    found = [torch.zeros_like(y) if tangent is None else tangent.clone() for y, tangent in pairs]
    torch.autograd.forward_ad.exit_dual_level()
    return found"""
REACHED = """@torch.compiler.disable
def get_gradients(used, weights):
    found = torch.autograd.grad([y.sum() for y in used], list(weights), allow_unused=True)
    return [gradient is not None for gradient in found]"""
ARRANGE = """@torch.compiler.disable
def arrange(self):
    \"\"\"What the program changed between its calls.\"\"\"
"""


def writers_for(
    target: Any, eager: Eager, verdict: Verdict, compiling: private.Compiling, history: list[Moment]
) -> list[Callable[[Path], WrittenCase]]:
    def write(scenario: Callable[[CallCase], None] | None, folder: Path) -> WrittenCase:
        if verdict.report.skipped and not verdict.never_returned:
            raise Unsavable(verdict.report.skipped)
        if eager.exchanges:
            raise Unsavable("it needs a process group")
        case = CallCase(target, eager.args, eager.kwargs, folder)
        if scenario:
            scenario(case)
        if acting := ACTING & case.definitions.project.names:
            raise Unsavable(f"it may call {min(acting)}(), which must not happen again")
        return case.write(replace(compiling, fullgraph=compiling.fullgraph and not scenario))

    failure = verdict.report.failure
    wrong = [x.name for x in failure.mismatches] if failure else []
    if wrong and all(name.startswith(SECOND) for name in wrong):
        return [partial(write, _second_order)]
    if wrong and all(name.startswith("tangent") for name in wrong):
        return [partial(write, _forward_mode)]
    if failure and wrong and failure.mismatches[0].text.startswith(SPARE):
        return [partial(write, partial(_only_through, failure.mismatches[0].outputs))]
    after_history = [partial(write, partial(_after, history, eager))] if history else []
    return [partial(write, None), *after_history]


def _second_order(case: CallCase) -> None:
    sources = ", ".join([*case.parameters, "*self.parameters()"])
    for name, x in zip(case.parameters, case.inputs, strict=True):
        # `torch.autograd.functional` hands in views, which a backend may save in another way.
        if torch.is_tensor(x) and x._is_view():
            case.first_lines.append(
                f"{name} = torch.compiler.disable(torch.Tensor.view_as)({name}, {name})"
            )
    case.helpers.append(SECOND_DERIVATIVES)
    case.expression = f"second_derivatives({case.expression}, [{sources}])"


def _only_through(used: tuple[Address, ...], case: CallCase) -> None:
    """Which weights a backward pass reaches, if the loss has only these outputs."""
    case.helpers.append(REACHED)
    case.first_lines.append(f"output = {case.expression}")
    case.expression = (
        f"get_gradients([{', '.join(f'output{x.path}' for x in used)}], self.parameters())"
    )


def _forward_mode(case: CallCase) -> None:
    for name, x in zip(case.parameters, case.inputs, strict=True):
        if torch.is_tensor(x) and (tangent := private.tangent_of(x)) is not None and tangent.any():
            case.first_lines.append(f"{name} = dual({name})")
    case.helpers.append(TANGENTS)
    case.expression = f"tangents({case.expression})"


def _after(history: list[Moment], eager: Eager, case: CallCase) -> None:
    """The earlier calls, each with the hooks, the code and the plain values that it had."""
    leaves, layout = pytree.tree_flatten((eager.args, eager.kwargs))
    for moment in history:
        then = moment.arguments if len(moment.arguments) == len(leaves) else leaves
        mixed = [now if x is SOMETHING else x for x, now in zip(then, leaves, strict=True)]
        case.add_earlier_call(*pytree.tree_unflatten(mixed, layout))
    changes = list(_changes(history, eager.before.places, case))
    if changes:
        steps = [
            f"    if self.step == {step}:\n" + "".join(f"        {x[step]}\n" for x in changes)
            for step in range(len(history) + 1)
        ]
        case.helpers.append(ARRANGE + "".join(steps) + "    self.step += 1")
        case.first_lines.append("arrange(self)")
        case.initial_lines.append("self.step = 0")


def _changes(
    history: list[Moment], places: dict[str, Place], case: CallCase
) -> Iterator[list[str]]:
    """For each place that changed, the line that sets it before each call."""
    for name, place in places.items():
        then = [moment.values.get(name, ...) for moment in history]
        now = place.value if type(place.value) in KEPT else SOMETHING
        is_hook = place.table in state.HOOKS
        if place.owner is None or (
            name.startswith("input ")
            and now is not SOMETHING
            and not isinstance(place.owner, torch.nn.Module)
        ):
            continue
        if all(x is now or (type(x) is type(now) and x == now) for x in then):
            continue
        is_added = is_hook or (isinstance(place.owner, torch.nn.Module) and not place.table)
        if is_added and ... in then and all(x is ... or x is now for x in then):
            table = f"{_named(place.owner, case)}.{place.table or '__dict__'}"
            added = f"{table}[{place.key!r}] = {_named(place.value, case)}"
            yield [
                *(f"{table}.pop({place.key!r}, None)" if x is ... else added for x in then),
                added,
            ]
        elif not any(x is ... or x is SOMETHING for x in (*then, now)) and (
            home := _home(place, case)
        ):
            yield [f"{home} = {_spelled(x, place, case)}" for x in (*then, now)]


def _home(place: Place, case: CallCase) -> str | None:
    """As the target of an assignment."""
    owner, key = place.owner, place.key
    if type(owner) is dict and "__builtins__" in owner:
        name = case.definitions.names.get((id(owner), key))
        return name and f'globals()["{name}"]'
    if inspect.isfunction(owner) or inspect.isclass(owner) or not place.table:
        return None if key == "cell_contents" else f"{_named(owner, case)}.{key}"
    return (
        f"{_named(owner, case)}[{key!r}]"
        if place.table == "[]" and not isinstance(owner, tuple)
        else None
    )


def _spelled(value: Any, place: Place, case: CallCase) -> str:
    if isinstance(value, CodeType):
        function = FunctionType(value, place.owner.__globals__, closure=place.owner.__closure__)
        return f"{case.definitions.define(function)}.__code__"
    return case.definitions.constant_of(value)


def _named(value: Any, case: CallCase) -> str:
    return case.definitions.name_of(value) or case.attribute("changed", value)

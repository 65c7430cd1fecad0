"""What a call does to parameters, optimizers, containers and attributes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from orchestrator.worker.judge import holdings, leaves
from orchestrator.worker.judge.aspects.base import Aspect, Scene, dense_addresses, dense_copy, owned
from orchestrator.worker.judge.leaves import Leaves
from orchestrator.worker.judge.untouched import Untouched, mark_of
from orchestrator.worker.portable.case import Call

STEP_RTOL = 1e-6  # a whole step of training may be less than the usual share of a weight


def parameters_of(model: Any, call: Call) -> Leaves:
    return _apart(model, call)[0]


def _apart(model: Any, call: Call) -> tuple[Leaves, Leaves]:
    """The parameters, those of modules and optimizers among the inputs too, and all the rest."""
    parameters = owned(model.named_parameters(), "parameter", "parameter ")
    rest = holdings.held_by(model, call)
    for name, x in rest.tensors().items():
        if isinstance(x, torch.nn.Parameter):
            parameters.add(name, rest.values.pop(name), rest.addresses[name])
    return parameters, rest


def _state(model: Any, call: Call) -> Leaves:
    parameters, found = _apart(model, call)
    for group in (parameters, leaves.of_inputs(call, whole=True)):
        for name, x in group.tensors().items():
            if x.is_leaf and x.requires_grad:
                found.add(f"{name}.grad", x.grad, replace(group.addresses[name], then=".grad"))
    return found


def _changes(name: str, find: Callable[[Any, Call], Leaves], rtol: float | None = None) -> Aspect:
    def marks(model: Any, call: Call) -> dict[str, object]:
        return {key: mark_of(value) for key, value in find(model, call).values.items()}

    def record(scene: Scene) -> Leaves:
        found, before = find(scene.model, scene.call), scene.before[name]
        found.addresses = dense_addresses(found)
        for key, value in found.values.items():
            if (mark := mark_of(value)) == before.get(key):
                found.values[key] = Untouched.of(value, mark)
            else:
                found.values[key] = dense_copy(value)
        return found

    outline = "outline({})", holdings.OUTLINE
    return Aspect(name, record, promise="state", before=marks, form=outline, float32_rtol=rtol)


PARAMETERS = _changes("parameters", parameters_of, STEP_RTOL)
STATE = _changes("state", _state)

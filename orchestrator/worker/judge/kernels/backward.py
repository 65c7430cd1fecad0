"""Find out whether a kernel has a backward pass of its own, when its example asks for none."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from orchestrator.model.kernel_inputs import KernelInput
from orchestrator.worker.judge import leaves
from orchestrator.worker.judge.kernels.check import KernelCheck
from orchestrator.worker.portable.pairing import Renamed
from orchestrator.worker.portable.variation import FLOATS


def with_backward(check: KernelCheck, varied: KernelInput) -> KernelInput:
    """Asks for the gradients that it offers. One for which it gives None is not among them.

    Without a backward of its own, autograd sees only the part of a kernel that is written in torch.
    """
    arguments, asking = check.arguments, replace(varied, backward=True)
    tensors = arguments.tensors.items()
    floats = (index for index, x in tensors if x.dtype in FLOATS and not x.is_mask)
    chosen = tuple(index for index in floats if _is_differentiable(check, asking, index))
    try:
        found = _gradients(check, check.case.model(), replace(asking, differentiable=chosen), True)
    except Exception:
        return varied
    if all(x is None for x in found.values()):
        return varied
    offered = tuple(index for index in chosen if found.get(arguments.names[index]) is not None)
    declined = tuple(f"gradient of {name}" for name, x in found.items() if x is None)
    return replace(asking, differentiable=offered, declined=declined)


def _is_differentiable(check: KernelCheck, varied: KernelInput, index: int) -> bool:
    """A reference may refuse that for an input which it writes to, or for a weight of classes."""
    try:
        _gradients(check, check.spare_reference, replace(varied, differentiable=(index,)), False)
    except Exception:
        return False
    return True


def _gradients(check: KernelCheck, model: Any, varied: KernelInput, own_only: bool) -> dict:
    call, names = check.arguments.call(varied), check.arguments.names
    sources = {names[index]: x for index, x in check.arguments.tensors_in(call).items()}
    sources |= Renamed(model, check.case.pairs).named_parameters() if own_only else {}
    sources = {name: x for name, x in sources.items() if x.requires_grad}
    with torch.enable_grad():
        with check.case.casting():
            returned = leaves.of_output(call.on(model)).tensors().values()
        outputs = [y for y in returned if y.requires_grad]
        if not (outputs and sources) or (own_only and not _has_own_backward(outputs)):
            return {}
        weights = list(map(torch.ones_like, outputs))
        found = torch.autograd.grad(outputs, list(sources.values()), weights, allow_unused=True)
    return dict(zip(sources, found, strict=True))


def _has_own_backward(outputs: list[torch.Tensor]) -> bool:
    nodes = [y.grad_fn for y in outputs if y.grad_fn]
    seen = set(nodes)
    for node in nodes:
        if isinstance(node, torch.autograd.function.BackwardCFunction) or "CppNode" in node.name():
            return True
        later = {x for x, _ in node.next_functions if x} - seen
        seen |= later
        nodes += later
    return False

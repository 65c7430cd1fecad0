"""How far off a compiled model may be whose compiler gives up precision on purpose."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.model.trials import Trial
from orchestrator.worker.compilers.base import Function, Loss
from orchestrator.worker.portable.case import Call, Case

# Other kernels round the other way here and there, which makes another error of the same size.
MARGIN = 3
# With few outputs, the loss of one call may be small by luck.
SCALES = (1.0, 0.97, 0.94, 0.91)


def lossy_twin(
    loss: Loss | None, case: Case, trial: Trial
) -> Callable[[Function], Function] | None:
    """Makes, of the model, a function whose outputs are moved by as much as the loss explains."""
    limits = trial.limits
    is_limited = (limits.min_sqnr, limits.min_agreement, limits.min_score) != (None, None, None)
    # Nothing tells the loss of a file that came quantized from a fault, unless the pipeline does.
    if loss is None or not (loss.before or is_limited):
        return None

    def twin(model: Function) -> Function:
        def moved(*args: Any, **kwargs: Any) -> Any:
            call = Call(args, kwargs) if loss.before else case.example()[0]
            shares = _shares_lost(loss.before or model, loss.after, call)
            leaves, structure = pytree.tree_flatten(model(*args, **kwargs))
            if len(shares) == len(leaves):
                leaves = list(map(_moved, leaves, shares))
            return structure.unflatten(leaves)

        return moved

    return twin


def _shares_lost(before: Function, after: Function, call: Call) -> list[float]:
    """For each output, its largest error as a share of its largest value."""
    rows = []
    for scale in SCALES:
        scaled = _scaled(call, scale)
        try:
            exact, lossy = (
                pytree.tree_leaves(copy.deepcopy(scaled).on(x)) for x in (before, after)
            )
        except Exception:
            continue  # a scaled input may leave the model's domain
        rows.append(list(map(_share, exact, lossy)))
    return [max(column) for column in zip(*rows, strict=False)]


def _scaled(call: Call, scale: float) -> Call:
    def scaled(x: torch.Tensor) -> torch.Tensor:
        return x.detach() * scale if x.is_floating_point() else x

    return pytree.tree_map_only(torch.Tensor, scaled, call)


def _share(exact: Any, lossy: Any) -> float:
    are_alike = torch.is_tensor(exact) and torch.is_tensor(lossy) and exact.shape == lossy.shape
    if not (are_alike and exact.numel()):
        return 0.0
    return _largest(lossy.to(torch.cdouble) - exact.to(torch.cdouble)) / (_largest(exact) or 1)


def _moved(x: Any, share: float) -> Any:
    if not (share and x.numel()):
        return x
    return ~x if x.dtype == torch.bool else x + _step(x, MARGIN * share * (_largest(x) or 1))


def _step(x: torch.Tensor, size: float) -> float | int:
    return size if x.is_floating_point() or x.is_complex() else round(size)


def _largest(x: torch.Tensor) -> float:
    return float(x.to(torch.cdouble).abs().nan_to_num(0, 0).max())

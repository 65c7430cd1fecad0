"""Whether a call leaves alone what the calls before it returned."""

from __future__ import annotations

import torch

from orchestrator.worker.judge.aspects.base import Aspect, Scene, dense_copy
from orchestrator.worker.judge.elements import equal
from orchestrator.worker.judge.leaves import Leaves

CALLS_BACK = 4  # enough for a runtime that takes turns among a few buffers


def _record(scene: Scene) -> Leaves:
    changed = {
        name
        for earlier in scene.earlier[-CALLS_BACK:]
        for name, x in earlier.outputs.tensors().items()
        if not x.is_meta and not _intact(x, earlier.kept[name])
    }
    values = {name: name not in changed for name in scene.outputs.tensors()}
    return Leaves(values=values, addresses=scene.outputs.addresses)


def _intact(x: torch.Tensor, kept: torch.Tensor) -> bool:
    now = dense_copy(x)
    return now.shape == kept.shape and bool(equal(now, kept).all())


# Where eager overwrites an output too, as when it returns a buffer, a copy of it is no fault.
SURVIVAL = Aspect(
    "survival",
    _record,
    lambda got, wanted: "" if got else "overwrites what an earlier call returned",
    lambda side: f"all(torch.allclose(*pair, 0, 0, equal_nan=True) for pair in {side.earlier})",
    by_default=True,
)

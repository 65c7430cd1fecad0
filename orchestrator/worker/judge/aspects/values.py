"""What a call returns, and what it leaves in its inputs and the model's buffers."""

from __future__ import annotations

from dataclasses import replace

import torch

from orchestrator.worker.judge.aspects.base import (
    Aspect,
    dense_addresses,
    dense_copies,
    owned,
    recorded,
)
from orchestrator.worker.narrow_floats import is_packed_float


def _layout(x: torch.Tensor) -> str:
    kind = x.dtype if x.is_quantized or is_packed_float(x.dtype) else x.layout
    return f"{str(kind).removeprefix('torch.')} on {x.device}"


def _type(x: torch.Tensor) -> str:
    # Whether `weight.contiguous()` is still a parameter is no part of its meaning.
    return type(x).__name__.replace("Parameter", "Tensor")


TYPES = Aspect(
    "types",
    lambda scene: recorded(scene.outputs, _type),
    lambda got, wanted: f"is a {got}, expected a {wanted}",
    lambda side: f'type({side.value}).__name__.replace("Parameter", "Tensor")',
)
LAYOUT = Aspect(
    "layout",
    lambda scene: recorded(scene.outputs, _layout),
    lambda got, wanted: f"is {got}, expected {wanted}",
    lambda side: f"{side.value}.layout, {side.value}.device, {side.value}.dtype",
    by_default=True,
)
VALUES = Aspect(
    "values",
    lambda scene: replace(
        scene.outputs, values=scene.kept, addresses=dense_addresses(scene.outputs)
    ),
    by_default=True,
)
MUTATION = Aspect("mutation", lambda scene: dense_copies(scene.inputs))
BUFFERS = Aspect(
    "buffers", lambda scene: dense_copies(owned(scene.model.named_buffers(), "buffer", "buffer "))
)

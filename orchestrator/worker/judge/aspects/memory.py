"""How outputs lie in memory: what they share it with, and their strides."""

from __future__ import annotations

import torch

from orchestrator.worker.judge.aspects.base import Aspect, Scene, Side
from orchestrator.worker.judge.leaves import Leaves
from orchestrator.worker.subclasses import inner_tensors

NO_ALIAS = "nothing"


def _dense(leaves: Leaves) -> dict[str, torch.Tensor]:
    return {name: x for name, x in leaves.tensors().items() if _has_strides(x)}


def _has_strides(x: torch.Tensor) -> bool:
    return x.layout == torch.strided and x.numel() > 0 and not inner_tensors(x)


def _aliases(scene: Scene) -> Leaves:
    earlier, aliases = _dense(scene.inputs), {}
    for name, x in _dense(scene.outputs).items():
        shared = [other for other, y in earlier.items() if _overlap(x, y)]
        aliases[name], earlier[name] = " and ".join(shared) or NO_ALIAS, x
    return Leaves(values=aliases, addresses=scene.outputs.addresses)


def _overlap(x: torch.Tensor, y: torch.Tensor) -> bool:
    # Disjoint pieces of one allocation, as a memory planner hands out, are no aliases.
    def end(t: torch.Tensor) -> int:
        last = sum((size - 1) * step for size, step in zip(t.shape, t.stride(), strict=True))
        return int(t.data_ptr() + (last + 1) * t.element_size())

    return torch._C._is_alias_of(x, y) and x.data_ptr() < end(y) and y.data_ptr() < end(x)


def _aliases_text(side: Side) -> str:
    return f"[torch._C._is_alias_of({side.value}, z) for z in {side.inputs} + {side.outputs}]"


def _strides(scene: Scene) -> Leaves:
    """The stride of a dimension of size 1 means nothing."""
    strides = {
        name: tuple(step if size > 1 else 0 for size, step in zip(x.shape, x.stride(), strict=True))
        for name, x in _dense(scene.outputs).items()
    }
    return Leaves(values=strides, addresses=scene.outputs.addresses)


def _strides_text(side: Side) -> str:
    return f"{side.value}.squeeze().stride()"


ALIASING = Aspect(
    "aliasing",
    _aliases,
    lambda got, wanted: f"aliases {got}, expected to alias {wanted}",
    _aliases_text,
)
STRIDES = Aspect(
    "strides", _strides, lambda got, wanted: f"strides are {got}, expected {wanted}", _strides_text
)

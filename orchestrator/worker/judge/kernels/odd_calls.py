"""Watch a reference run on a varied input, to tell whether it is meant for that input."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.worker.judge.domain import OddValues

aten = torch.ops.aten
UNEVEN, WARNING = OF_SIZES = "uneven halves", "warning"
OVERWRITING = ("scatter", "scatter_", "index_copy", "index_copy_", "index_put", "index_put_")


class OddCalls(OddValues):
    """Also what eager lets pass, though nobody who wrote the reference meant it."""

    def __init__(self) -> None:
        super().__init__()
        self.most_elements = 0

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        result, name = super().run(func, args, kwargs), func.overloadpacket.__name__
        sizes = (x.numel() for x in pytree.tree_leaves(result) if torch.is_tensor(x))
        self.most_elements = max([self.most_elements, *sizes])
        if _halves_unevenly(func, args, result):
            self.found[name, UNEVEN] += 1
        if name in OVERWRITING and _writes_a_place_twice(name, func, args):
            self.found[name, "repeated index"] += 1
        return result


def _halves_unevenly(func: Any, args: Any, result: Any) -> bool:
    if func is aten.split.Tensor:
        size = args[0].shape[args[2] if len(args) > 2 else 0]
        return bool(size % 2 and args[1] == (size + 1) // 2)
    if func is not aten.slice.Tensor or len(args) < 4:
        return False
    size, (start, end) = args[0].shape[args[1]], args[2:4]
    return bool(size % 2 and not start and end == size // 2)


def _writes_a_place_twice(name: str, func: Any, args: Any) -> bool:
    """Which of the writes stays is not defined."""
    if name.startswith("index_put"):
        indices = [x for x in args[1] if x is not None and x.dtype != torch.bool]
        if any(args[3:4]) or not indices or args[2].numel() == 1:
            return False
        rows = torch.stack(torch.broadcast_tensors(*indices)).flatten(1).mT
        return len(rows.unique(dim=0)) < len(rows)
    if "reduce" in func._overloadname or not torch.is_tensor(args[3]) or not args[2].dim():
        return False
    axis = args[1] if name.startswith("scatter") else 0
    return bool((args[2].sort(axis).values.diff(dim=axis) == 0).any())

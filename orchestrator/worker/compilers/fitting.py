"""Whether a call fits the example that a model was exported with."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.worker.portable.case import Call, Case


def fitting(case: Case, calls: Iterable[Call], source: str) -> Iterator[Call]:
    """The same calls, or a ValueError. Some runtimes read another size without a word."""
    examples = case.examples()
    for index, call in enumerate(calls):
        method, own = case.split(call)
        example, shapes = examples[method]
        given, taken = (_described(x, sizes=shapes is None) for x in (own, example))
        if given != taken:
            advice = "" if shapes is not None else ". Sizes that vary need get_dynamic_shapes()"
            raise ValueError(
                f"item {index} of {source}() is {given}, but the model is exported for "
                f"{taken}{advice}"
            )
        yield call


def _described(call: Call, sizes: bool) -> str:
    def leaf(x: Any) -> str:
        if not isinstance(x, torch.Tensor):
            is_constant = sizes and isinstance(x, int | float | str)
            return repr(x) if is_constant else type(x).__name__
        shape = ", ".join(str(size) if sizes else "_" for size in x.shape)
        return f"{str(x.dtype).removeprefix('torch.')}[{shape}]"

    def whole(value: Any) -> str:
        return " ".join(map(leaf, pytree.tree_leaves(value)))

    named = (f"{name}={whole(call.kwargs[name])}" for name in sorted(call.kwargs))
    return f"({', '.join([*map(whole, call.args), *named])})"

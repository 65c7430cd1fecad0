"""The base of the dispatch modes under which the judge runs the reference again."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, is_traceable_wrapper_subclass_type


def sparing_dynamo(mode: Any) -> Any:
    """torch hides a mode from Dynamo by importing that, which takes a second or two."""
    bare = getattr(type(mode).__torch_dispatch__, "__wrapped__", None)
    if bare and "torch._dynamo" not in sys.modules:
        mode.__torch_dispatch__ = bare.__get__(mode)
    return mode


class EagerMode(TorchDispatchMode):
    """Sees every operator, inside control flow too."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        sparing_dynamo(self)

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        # Even in eager, control flow is traced first. The mode must sit that out.
        return True

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        raise NotImplementedError

    def run_higher_order(self, func: Any, args: Any, kwargs: Any) -> Any:
        return func(*pytree.tree_map_only(torch.fx.GraphModule, self._watched, args), **kwargs)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A subclass, such as a jagged tensor, first turns the call into calls on plain tensors.
        if any(map(is_traceable_wrapper_subclass_type, types)):
            return NotImplemented
        is_plain = isinstance(func, torch._ops.OpOverload)
        return (self.run if is_plain else self.run_higher_order)(func, args, kwargs or {})

    def _watched(self, body: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any) -> Any:
            with self:
                return body(*args)

        return watched

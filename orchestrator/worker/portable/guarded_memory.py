"""Give a kernel's tensors margins, and fill with garbage all memory that it should not read.

Scripts quote these definitions, so they need nothing but torch.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


def placed(x: torch.Tensor, strides: Any, offset: int = 0, garbage: bool = True) -> torch.Tensor:
    """The values of x with these strides, in memory that goes on behind them."""
    last = sum((size - 1) * step for size, step in zip(x.shape, strides, strict=True))
    # A tile without a mask reaches this far, so it does no harm.
    room = offset + max(last + 1, x.numel()) + 4096 + min(128 * max([0, *x.shape[-1:]]), 2**17)
    if not garbage:
        pattern = x.new_zeros(1)
    elif x.is_floating_point() or x.is_complex():
        pattern = x.new_tensor([391.0, -277.0, 173.0])  # not NaN, which max() may skip
    else:
        pattern = x.flatten()[-3:].flip(0)  # a stray index stays valid
    memory = pattern.repeat(room // len(pattern) + 1)
    view = memory.as_strided(x.shape, strides, offset).detach()
    once = tuple(slice(None) if step else slice(1) for step in strides)
    view[once] = x[once]
    return view


def surroundings(x: torch.Tensor) -> torch.Tensor:
    """The bytes of the memory that x lies in, without its own elements."""
    count = x.untyped_storage().nbytes() // x.element_size()
    memory = x.detach().as_strided((count,), (1,), 0).clone()
    sizes = [size if step else 1 for size, step in zip(x.shape, x.stride(), strict=True)]
    memory.as_strided(sizes, x.stride(), x.storage_offset()).zero_()
    return memory.view(torch.uint8)


class GuardedMemory(TorchDispatchMode):
    """New tensors get margins, and those of torch.empty start as garbage."""

    supports_higher_order_operators = True

    def __init__(self, garbage: bool = True) -> None:
        super().__init__()
        self.garbage, self.overrun = garbage, False
        self.watched: list[tuple[torch.Tensor, torch.Tensor]] = []

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or torch.compile would run a kernel in eager

    def was_overrun(self, keep: int = 0) -> bool:
        while len(self.watched) > keep:
            margin, before = self.watched.pop(0)
            self.overrun |= not torch.equal(margin, before)
        return self.overrun

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, (space, _, name) = kwargs or {}, func.name().partition("::")
        given = [x for x in torch.utils._pytree.tree_leaves([args, kwargs]) if torch.is_tensor(x)]
        if name and space != "aten" and given and not types:
            # A custom operator allocates inside, where no mode would see it.
            keys = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.Python)
            with self:
                return func.redispatch(keys & torch._C._dispatch_keys(given[0]), *args, **kwargs)
        x, name = func(*args, **kwargs), name.removeprefix("new_")
        is_new = name.startswith(("empty", "zeros", "ones", "full", "clone")) and "out" not in name
        if not (is_new and type(x) is torch.Tensor and x.layout == torch.strided):
            return x
        if x.is_meta or x.is_nested or x.is_quantized or "float4" in str(x.dtype) or not x.numel():
            return x
        if name.startswith("empty"):
            x.fill_((torch.nan if x.is_floating_point() else 85) if self.garbage else 0)
        x = placed(x, x.stride())
        end = 1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
        margin = x.as_strided((x.untyped_storage().nbytes() // x.element_size() - end,), (1,), end)
        margin.fill_(107)  # unlike what lies around an input, which a kernel may copy here
        self.watched.append((margin.view(torch.uint8), margin.view(torch.uint8).clone()))
        self.was_overrun(keep=64)
        return x

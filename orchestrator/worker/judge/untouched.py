"""Tell whether a call changed a value, without keeping a copy of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32}
PIECES = 3  # summed apart, so that moving the elements shows too
FEW_ELEMENTS = 1024


@dataclass(frozen=True, eq=False)
class Untouched:
    """A value that the call left alone. It is looked at only if the other side changed it."""

    value: Any
    mark: object = None  # of a large tensor, which is not copied

    @classmethod
    def of(cls, value: Any, mark: object) -> Untouched:
        if not isinstance(value, torch.Tensor):
            return cls(value)
        if _is_plain(value) and value.numel() <= FEW_ELEMENTS:
            return cls(value.detach().clone())
        return cls(value, mark)

    @property
    def is_lost(self) -> bool:
        """A later call has changed it."""
        return self.mark is not None and mark_of(self.value) != self.mark


def mark_of(value: Any) -> object:
    if hasattr(value, "__array_interface__"):
        return value.shape, hash(value.tobytes())
    if not isinstance(value, torch.Tensor):
        return repr(value)
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        version = None if value.is_inference() else value._version
        # A write through `.data`, or by a kernel that should not write there, leaves the version.
        return id(value), version, _checksum(value) if _is_plain(value) else None


def _is_plain(x: torch.Tensor) -> bool:
    if type(x) not in (torch.Tensor, torch.nn.Parameter) or x.layout != torch.strided:
        return False
    is_special = x.is_meta or x.is_nested or x.is_quantized or x._is_zerotensor()
    return not is_special and x.numel() > 0 and x.untyped_storage().nbytes() > 0


def _checksum(x: torch.Tensor) -> object:
    in_memory_order = sorted(range(x.dim()), key=x.stride, reverse=True)
    dense = x.detach().resolve_conj().resolve_neg().permute(in_memory_order).contiguous()
    flat = dense.as_strided((x.numel(),), (1,))
    bits = flat.view(INTEGERS.get(x.element_size(), torch.int64))
    return x.shape, x.dtype, [int(part.sum(dtype=bits.dtype)) for part in bits.chunk(PIECES)]

"""Pickle values with many tensors in them, for another process of the same program."""

from __future__ import annotations

import ctypes
import pickle
from typing import IO, Any

import torch

from orchestrator.worker.recording import private


class _Pickler(pickle.Pickler):
    def reducer_override(self, x: Any) -> Any:
        """torch's own way takes ten times as long for a small tensor."""
        if type(x) is not torch.Tensor or x.layout != torch.strided or x.is_nested:
            return NotImplemented
        if not (x.is_cpu and x.numel()) or x.is_quantized:
            return NotImplemented
        dense = private.unwrapped_tensor(x).detach().resolve_conj().resolve_neg().contiguous()
        data = bytearray((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()))
        return _tensor, (data, dense.dtype, dense.shape)


def _tensor(data: bytearray, dtype: torch.dtype, shape: torch.Size) -> torch.Tensor:
    return torch.frombuffer(data, dtype=dtype).view(shape)


def dump(value: object, stream: IO[bytes]) -> None:
    with private.unnoticed():
        _Pickler(stream, pickle.HIGHEST_PROTOCOL).dump(value)


load = pickle.load

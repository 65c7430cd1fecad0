"""Golden files: the raw bytes that a .pte takes and should give, for a test on a device."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch


def write(pte: Path, what: str, values: list[Any]) -> None:
    tensors = [x for x in values if isinstance(x, torch.Tensor)]
    for index, x in enumerate(tensors):
        number = f"_{index}" if len(tensors) > 1 else ""
        is_last = x.is_contiguous(memory_format=torch.channels_last) and not x.is_contiguous()
        in_memory_order = x.permute(0, 2, 3, 1) if is_last else x
        data = in_memory_order.detach().contiguous().flatten().view(torch.uint8).numpy().tobytes()
        pte.with_name(f"{pte.stem}_{what}{number}.bin").write_bytes(data)

"""The size and place of the error in one tensor, small enough to store in a pipeline."""

from __future__ import annotations

from typing import Any

import torch


def footprint(
    actual: torch.Tensor, expected: torch.Tensor, wrong: torch.Tensor, allowed: torch.Tensor
) -> dict[str, Any]:
    """`wrong` marks the wrong elements. `allowed` is how far rounding may move each element."""
    return {"differing": int(wrong.sum())}

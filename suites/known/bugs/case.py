from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed
from torch import Tensor

aten = torch.ops.aten
quantized = torch.ops.quantized_decomposed
NAN, INFINITY = float("nan"), float("inf")


class Case(torch.nn.Module):
    """`weight` follows the inputs, as a parameter. `options` go to torch.compile."""

    def __init__(
        self,
        call: Callable[..., Any],
        *inputs: Tensor,
        weight: Tensor | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.call, self.inputs, self.options = call, inputs, options
        self.weights = torch.nn.ParameterList([] if weight is None else [weight])

    def forward(self, *inputs: Tensor) -> Any:
        return self.call(*inputs, *self.weights)


def count(*shape: int) -> Tensor:
    return torch.arange(1.0, torch.Size(shape).numel() + 1).reshape(shape)

"""Inputs that `x.to(device)` would flatten. The model refuses them unless they arrive whole."""

from dataclasses import dataclass

import torch


@dataclass
class Batch:
    rows: torch.Tensor
    corner: torch.Tensor


class Model(torch.nn.Module):
    def forward(self, batch, x):
        assert batch.corner.stride() == (16, 2)
        batch.rows.mul_(2)
        return batch.corner.sum() + x


def get_inputs():
    whole, x = torch.randn(8, 8), torch.randn(5, 3)
    torch._dynamo.mark_dynamic(x, 0)
    return [Batch(whole[1:5], whole[2::2, 1::2]), x]

"""Gradients, and dropout from the GPU's own random stream."""

import torch
from torch import nn
from torch.nn import functional


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.norm = nn.Linear(32, 96), nn.LayerNorm(32)

    def forward(self, x):
        heads = self.project(self.norm(x)).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        return x + functional.dropout(mixed.transpose(1, 2).flatten(2), 0.1)


def get_inputs():
    return [torch.randn(2, 12, 32, requires_grad=True)]

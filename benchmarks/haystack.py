"""A stack of transformer blocks with tanh activations, and ReLU in one block or in every other."""

from __future__ import annotations

import torch
from torch import nn

WIDTH = 64


class Block(nn.Module):
    def __init__(self, activation: nn.Module) -> None:
        super().__init__()
        self.attention_norm, self.feed_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.project_in, self.project_out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.activation = activation

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = self.project_in(self.attention_norm(x)).chunk(3, dim=-1)
        scores = query @ key.transpose(1, 2) / WIDTH**0.5
        x = x + self.project_out(scores.softmax(dim=-1) @ value)
        return x + self.down(self.activation(self.up(self.feed_norm(x))))


def get_model(blocks: int = 6, relus: str = "one") -> nn.Module:
    places = [blocks // 2] if relus == "one" else range(1, blocks, 2)
    return nn.Sequential(*(Block(nn.ReLU() if i in places else nn.Tanh()) for i in range(blocks)))


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(2, 16, WIDTH)]

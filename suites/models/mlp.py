"""A classifier for tabular features."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, features: int, width: int, classes: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(features)
        self.first = nn.Linear(features, width)
        self.second = nn.Linear(width, width)
        self.gate = nn.Linear(width, width)
        self.classify = nn.Linear(width, classes)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        hidden = torch.tanh(self.first(self.norm(rows)))
        update = torch.relu(self.second(hidden))
        hidden = hidden + update * torch.sigmoid(self.gate(hidden))
        return self.classify(hidden).log_softmax(dim=-1)


def get_init_inputs() -> list[int]:
    return [20, 32, 5]


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(8, 20)]

"""A small residual network for images."""

import torch
from torch import nn


def convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs))


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = convolution(3, 8)
        self.pool = nn.MaxPool2d(2, stride=2)
        self.first = convolution(8, 8)
        self.second = convolution(8, 8)
        self.classify = nn.Linear(8, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.pool(self.stem(images).relu())
        features = (features + self.second(self.first(features).relu())).relu()
        return self.classify(features.mean(dim=(2, 3)))


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(2, 3, 16, 16)]

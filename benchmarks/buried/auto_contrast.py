"""A classifier stretches its uint8 image between the darkest and the brightest pixel. torch 2.13.0
lets the padding of unused vector lanes into the minimum."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.first_norm, self.second_norm = nn.BatchNorm2d(channels), nn.BatchNorm2d(channels)

    def forward(self, x):
        return (x + self.second_norm(self.second(self.first_norm(self.first(x)).relu()))).relu()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.Hardswish())
        self.blocks = nn.Sequential(Block(8), nn.MaxPool2d(2), Block(8))
        self.head = nn.Linear(8, 10)

    def forward(self, pixels):
        darkest, brightest = pixels.amin().float(), pixels.amax().float()
        image = (pixels.float() - darkest) / (brightest - darkest).clamp(min=1)
        features = self.blocks(self.stem((image - 0.5) / 0.25))
        return self.head(features.mean(dim=(2, 3)))


def get_inputs():
    generator = torch.Generator().manual_seed(0)
    return [torch.randint(90, 160, (1, 1, 16, 16), generator=generator, dtype=torch.uint8)]

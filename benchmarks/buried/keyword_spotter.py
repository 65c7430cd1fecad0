"""The gradient of a keyword spotter's loss by its waveform. The last window of its pooling holds
two samples, and torch 2.13.0 divides their gradient by four."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.both, self.mix = nn.Conv1d(channels, 2 * channels, 3), nn.Conv1d(channels, channels, 1)

    def forward(self, x):
        signal, gate = self.both(nn.functional.pad(x, (2, 0))).chunk(2, dim=1)
        return x + self.mix(signal.tanh() * gate.sigmoid())


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv1d(1, 8, 5, padding=2), nn.Linear(8 * 5, 4)
        self.early, self.late = nn.Sequential(Block(8), Block(8)), Block(8)
        self.requires_grad_(False)

    def forward(self, waveform):
        x = self.early(self.stem(waveform).relu())
        x = self.late(nn.functional.avg_pool1d(x, kernel_size=4, stride=4, ceil_mode=True))
        return self.head(x.flatten(1)).square().mean()


def get_inputs():
    return [torch.randn(2, 1, 18, generator=torch.Generator().manual_seed(0)).requires_grad_()]

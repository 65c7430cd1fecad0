"""A detector takes the loudness of the left channel of int8 audio. Eager's `abs` leaves -128 as
it is, and a scalar loop of torch 2.13.0 widens it first."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, dilation):
        super().__init__()
        self.wide = nn.Conv1d(8, 8, 3, padding=dilation, dilation=dilation, groups=8)
        self.norm, self.mix = nn.BatchNorm1d(8), nn.Conv1d(8, 8, 1)

    def forward(self, x):
        return x + self.mix(nn.functional.silu(self.norm(self.wide(x))))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv1d(2, 8, 5, stride=2), nn.Linear(16, 3)
        self.blocks = nn.Sequential(Block(1), Block(2), Block(4))

    def forward(self, interleaved):
        samples = interleaved[:, ::2]
        loudness, wave = samples.abs().float() / 128, samples.float() / 128
        x = self.blocks(self.stem(torch.stack([wave, loudness], dim=1)).relu())
        return self.head(torch.cat([x.mean(dim=2), x.amax(dim=2)], dim=1)).softmax(dim=1)


def get_inputs():
    noise = torch.randn(2, 128, generator=torch.Generator().manual_seed(0))
    return [(noise * 90).clamp(-128, 127).to(torch.int8)]

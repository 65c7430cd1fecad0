"""A reader picks the best pair of a start and an end from a transposed table of scores.
torch 2.13.0 counts the winner's place in the order of memory."""

import torch
from torch import nn

WIDTH, LENGTH = 16, 6


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.mix = nn.LayerNorm(WIDTH), nn.Linear(LENGTH, LENGTH)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        x = x + self.mix(self.norm(x).t()).t()
        return x + self.down(nn.functional.gelu(self.up(x)))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.blocks = nn.Embedding(50, WIDTH), nn.Sequential(Block(), Block())
        self.starts, self.ends = nn.Linear(WIDTH, 8), nn.Linear(WIDTH, 8)

    def forward(self, tokens):
        x = self.blocks(self.embed(tokens))
        scores = self.ends(x[1:]).tanh() @ self.starts(x).tanh().t()
        best = (scores.t() + 1).argmax()
        return torch.stack([best // (LENGTH - 1), best % (LENGTH - 1)])


def get_inputs():
    return [torch.randint(50, (LENGTH,), generator=torch.Generator().manual_seed(0))]

"""pytorch/pytorch#196437. A model draws from a random.Random of its own while its sizes turn
dynamic. The four calls should add 16, 38, 35 and 9; torch 2.13.0 adds 38 from the second call
on."""

import random

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.chance = random.Random(3)
        self.norm = torch.nn.LayerNorm(4)

    def forward(self, tokens):
        shift = self.chance.randint(1, 50)
        return (self.norm(tokens) + shift).mean(0)


def get_calls():
    for length in (2, 3, 5, 6):
        yield [torch.randn(length, 4)]

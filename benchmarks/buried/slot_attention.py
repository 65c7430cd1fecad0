"""Slots compete for the tokens of a scene, so the softmax runs over the slots. torch 2.13.0 puts
fused attention in its place, which runs it over the tokens."""

import torch
from torch import nn

WIDTH, SLOTS = 16, 4


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.place = nn.Linear(6, WIDTH), nn.Linear(2, WIDTH)
        self.token_norm, self.slot_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.query, self.key, self.value = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.gate, self.up = nn.Linear(2 * WIDTH, WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.down, self.head = nn.Linear(2 * WIDTH, WIDTH), nn.Linear(WIDTH, 7)

    def forward(self, tokens, places, slots):
        x = self.token_norm(self.embed(tokens).relu() + self.place(places * 2 - 1).sin())
        query, key = self.query(self.slot_norm(slots)), self.key(x)
        update = query.bmm(key.transpose(1, 2)).softmax(dim=1).bmm(self.value(x))
        gate = self.gate(torch.cat([slots, update], dim=-1)).sigmoid()
        slots = gate * slots + (1 - gate) * update.tanh()
        slots = slots + self.down(self.up(slots).relu())
        return self.head(slots).log_softmax(dim=-1)


def get_inputs():
    generator = torch.Generator().manual_seed(0)
    shapes = (2, 12, 6), (2, 12, 2), (2, SLOTS, WIDTH)
    return [torch.randn(shape, generator=generator) for shape in shapes]

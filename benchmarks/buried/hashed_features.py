"""A ranker hashes each user's history by a product of int8 matrices, which wraps around. With one
row to a batch torch 2.13.0 adds up in int64, and does not wrap."""

import torch
from torch import nn

WIDTH = 16


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.items, self.dense = nn.Embedding(100, WIDTH), nn.Linear(6, WIDTH)
        self.hashes, self.norm = nn.Linear(8, WIDTH), nn.LayerNorm(3 * WIDTH)
        self.crosses = nn.ModuleList(nn.Linear(3 * WIDTH, 3 * WIDTH) for _ in range(3))
        self.deep = nn.Sequential(nn.Linear(3 * WIDTH, 32), nn.ReLU(), nn.Linear(32, 8), nn.ReLU())
        self.head = nn.Linear(3 * WIDTH + 8, 1)

    def forward(self, items, counts, history, salts):
        hashed = torch.bmm(history.unsqueeze(1), salts).squeeze(1).float() / 128
        features = [self.items(items).mean(dim=1), self.dense(counts.log1p()).relu()]
        x = first = self.norm(torch.cat([*features, self.hashes(hashed).tanh()], dim=1))
        for cross in self.crosses:
            x = first * cross(x) + x
        return self.head(torch.cat([x, self.deep(first)], dim=1)).squeeze(1).sigmoid()


def get_inputs():
    generator = torch.Generator().manual_seed(0)
    items = torch.randint(100, (4, 5), generator=generator)
    history = torch.randint(-30, 31, (4, 12), generator=generator, dtype=torch.int8)
    salts = torch.randint(-30, 31, (4, 12, 8), generator=generator, dtype=torch.int8)
    return [items, torch.rand(4, 6, generator=generator) * 20, history, salts]

"""A point cloud's encoder pools its features in float16, and takes their sum for two purposes.
torch 2.13.0 declares one C++ variable twice, and the kernel does not compile."""

import torch
from torch import nn

POINTS, WIDTH = 40, 40


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.lift, self.norm = nn.Linear(4, WIDTH), nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.merge, self.head = nn.Linear(2 * WIDTH, WIDTH), nn.Linear(WIDTH, 10)

    def forward(self, points):
        points = points - points.mean(dim=0, keepdim=True)
        radius = points.square().sum(dim=1, keepdim=True).sqrt()
        x = self.lift(torch.cat([points / radius.amax(), radius], dim=1)).relu()
        x = x + self.down(nn.functional.gelu(self.up(self.norm(x))))

        stored = x.half()
        mean, gate = stored.sum(dim=0) / POINTS, stored.sum(dim=0).sigmoid()
        pooled = torch.cat([(mean * gate).float(), x.amax(dim=0)])
        return self.head(nn.functional.silu(self.merge(pooled))).log_softmax(dim=-1)


def get_inputs():
    return [torch.randn(POINTS, 3, generator=torch.Generator().manual_seed(0))]

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 8))

    def forward(self, query, items):
        scores = torch.sigmoid(self.encode(items) @ query)
        return {"scores": scores, "best": scores.max()}


def get_inputs():
    return {"items": torch.randn(5, 8), "query": torch.randn(8)}

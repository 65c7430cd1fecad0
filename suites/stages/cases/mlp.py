import torch
from torch import nn


def get_model():
    hidden = [nn.Linear(16, 16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 16), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(16, 8))


def get_inputs():
    return [torch.randn(4, 16)]

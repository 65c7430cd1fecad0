"""Wide enough for cuDNN to use TF32, which it may by default."""

import torch
from torch import nn


def get_model():
    features = nn.Conv2d(64, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 3)
    return nn.Sequential(*features, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(256, 10))


def get_inputs():
    return [torch.randn(4, 64, 16, 16)]

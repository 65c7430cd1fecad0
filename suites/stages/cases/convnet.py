import torch
from torch import nn


def get_model():
    features = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)]
    features += [nn.Conv2d(8, 8, 3), nn.Tanh()]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(72, 10))


def get_inputs():
    return [torch.randn(1, 3, 12, 12)]

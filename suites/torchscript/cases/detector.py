"""A convolution, its batch norm and a score for each pixel."""

import torch
from torch import nn


def get_model():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Sigmoid())


def get_inputs():
    return [torch.randn(1, 3, 8, 8)]

"""Matmuls in TF32, as most training scripts allow them, with gradients."""

import torch
from torch import nn

torch.set_float32_matmul_precision("high")


def get_model():
    return nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256), nn.LayerNorm(256))


def get_inputs():
    return [torch.randn(128, 256, requires_grad=True)]

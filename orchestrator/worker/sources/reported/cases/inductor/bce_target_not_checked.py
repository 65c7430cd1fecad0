"""pytorch/pytorch#193757. A label of 2 should raise RuntimeError, as in eager; torch 2.13.0 returns
0.6931. Needs raises = true."""

import torch


class Model(torch.nn.Module):
    def forward(self, logits, labels):
        return torch.nn.functional.binary_cross_entropy(logits.sigmoid(), labels)


def get_inputs():
    return [torch.zeros(2), torch.tensor([0.0, 2.0])]

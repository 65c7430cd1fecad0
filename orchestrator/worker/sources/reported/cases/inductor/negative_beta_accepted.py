"""pytorch/pytorch#194501. A schedule runs past its end and gives smooth_l1_loss a negative beta.
That should raise RuntimeError, as in eager; torch 2.13.0 returns a loss. Needs raises = true."""

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.boxes = torch.nn.Sequential(torch.nn.Linear(6, 4), torch.nn.Sigmoid())
        self.epoch, self.epochs = 12, 10

    def forward(self, features, wanted):
        beta = 1 - self.epoch / self.epochs
        guesses = self.boxes(features)
        areas = (guesses[:, 2] * guesses[:, 3]).mean()
        return torch.nn.functional.smooth_l1_loss(guesses, wanted, beta=beta) + 0.1 * areas


def get_inputs():
    return [torch.randn(3, 6), torch.rand(3, 4)]

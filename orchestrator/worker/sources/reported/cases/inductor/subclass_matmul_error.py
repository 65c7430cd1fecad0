"""pytorch/pytorch#193932. A tensor subclass that only labels its data goes into a matrix product.
It should give the similarities; torch 2.13.0 raises TypeError, "Multiple dispatch failed"."""

import torch


class Embeddings(torch.Tensor):
    pass


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature = 0.5

    def forward(self, rows, padding):
        similarity = rows @ rows.t() / self.temperature
        return similarity.masked_fill(padding, -1e4).softmax(-1)


def get_inputs():
    return [torch.randn(4, 6).as_subclass(Embeddings), torch.tensor([False, False, False, True])]

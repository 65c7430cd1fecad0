"""Many rows are added to few, so both sides give other last digits in each call."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, index):
        return [y.new_zeros(8, 32).index_add(0, index, y) for y in (x, x.half())]


def get_inputs():
    return [torch.randn(4096, 32), torch.randint(8, (4096,))]

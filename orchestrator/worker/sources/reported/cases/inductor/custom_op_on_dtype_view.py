"""pytorch/pytorch#197408. A custom operator changes a float view of integer storage, and a
scattered copy is written back. The result should be the new table, in storage of its own; torch
2.13.0 returns other values, in the input's storage."""

import torch


@torch.library.custom_op("reports::halve", mutates_args=["values"])
def halve(values: torch.Tensor) -> None:
    values.mul_(0.5)


class Model(torch.nn.Module):
    def forward(self, words, scores):
        table = words.view(torch.float32)
        halve(table)
        updated = torch.diagonal_scatter(table, scores.sigmoid())
        words.copy_(updated.view(torch.int32))
        return updated, scores.amax()


def get_inputs():
    return [torch.randn(3, 3).view(torch.int32), torch.randn(3)]

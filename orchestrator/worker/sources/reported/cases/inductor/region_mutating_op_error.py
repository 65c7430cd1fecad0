"""pytorch/pytorch#186807. A region that is compiled once calls a custom operator that changes its
argument. It should compile, as it does outside a region; torch 2.13.0 raises RuntimeError."""

import torch


@torch.library.custom_op("reports::accumulate", mutates_args=["total"])
def accumulate(total: torch.Tensor, part: torch.Tensor) -> None:
    total += part


@torch.compiler.nested_compile_region
def block(total, hidden):
    accumulate(total, hidden.square())
    return hidden.tanh() + total


class Model(torch.nn.Module):
    def forward(self, total, x):
        hidden = x - x.mean()
        for _ in range(2):
            hidden = block(total, hidden)
        return hidden.softmax(-1)


def get_inputs():
    return [torch.zeros(4), torch.randn(4)]

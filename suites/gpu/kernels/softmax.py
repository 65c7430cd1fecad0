"""A softmax in Triton, with one program for each row."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_rows(source, target, columns, block: tl.constexpr):
    places = tl.program_id(0) * columns + tl.arange(0, block)
    is_inside = tl.arange(0, block) < columns
    x = tl.load(source + places, mask=is_inside, other=-float("inf"))
    powers = tl.exp(x - tl.max(x, axis=0))
    tl.store(target + places, powers / tl.sum(powers, axis=0), mask=is_inside)


class Model(torch.nn.Module):
    def forward(self, x):
        return x.softmax(-1)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        x, (rows, columns) = x.contiguous(), x.shape
        result = torch.empty(rows, columns, dtype=x.dtype, device=x.device)
        softmax_rows[(rows,)](x, result, columns, triton.next_power_of_2(columns))
        return result


def get_inputs():
    return [torch.randn(8, 100)]

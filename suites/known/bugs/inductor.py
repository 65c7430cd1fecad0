from typing import Any

import torch
from torch import ones, tensor, zeros
from torch.nn import functional as F

from .case import INFINITY, NAN, Case, count, quantized

PROMISES_MEMORY = True  # strides, aliases and writes to inputs


def run(case: Case) -> Any:
    return torch.compile(case, **case.options)(*case.inputs)


def requantized_pool(x: torch.Tensor) -> torch.Tensor:
    pooled = F.max_pool2d(quantized.dequantize_per_tensor(x, 0.5, 0, 0, 255, torch.uint8), 1)
    return quantized.quantize_per_tensor(pooled, 1.0, 0, 0, 255, torch.uint8)


def replaced_data(x: torch.Tensor) -> torch.Tensor:
    y = x.clone()
    before = y.data
    y.data = y + 1
    return before


def sparse_gradient(rows: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
    with torch.enable_grad():
        y = F.linear(F.embedding(rows, weights[0], sparse=True), *weights[1:])
    y.backward(ones(2, 2))
    return weights[0].grad.to_dense()


BUGS = {
    "sparse_gradient": Case(
        sparse_gradient,
        tensor([1, 2]),
        *(x.requires_grad_() for x in (count(3, 4), ones(2, 4), ones(2))),
    ),
    "attention_softmax_dim": Case(
        lambda q, k, v: q.bmm(k.transpose(1, 2)).softmax(1).bmm(v),
        count(2, 2, 2),
        ones(2, 2, 2),
        ones(2, 2, 2),
    ),
    "data_assignment": Case(replaced_data, ones(1)),
    "prod_bool": Case(lambda x: x.prod(-1, dtype=torch.bool), ones(1, 16)),
    "rrelu_strides": Case(F.rrelu, ones(2, 2).t()),
    "size_power": Case(lambda x: x.add(x, alpha=(-1) ** x.size(0)), ones(3), dynamic=True),
    "step_strides": Case(
        lambda x: x.repeat_interleave(2, 1).flatten()[::3], count(2, 3), dynamic=True
    ),
    "any_uint8": Case(lambda x: x.any(), tensor([3], dtype=torch.uint8)),
    "dropout_copy": Case(lambda x: F.dropout(x, training=False), ones(1)),
    "chunk_strides": Case(
        lambda x: x.clamp(max=5).chunk(2)[1], ones(1, 2, 2, 1).permute(2, 0, 1, 3)
    ),
    "pad_format": Case(
        lambda x: F.pad(x[None].clamp(min=x), [1, 1]), ones(2, 2, 2).permute(2, 0, 1)
    ),
    "index_put_self": Case(
        lambda x, i, y: (x.index_put([i], x, accumulate=True), x.copy_(y)),
        count(2, 2),
        tensor([1, 0]),
        zeros(2, 2),
    ),
    "roll_in_place": Case(
        lambda x, i: x.copy_(x.index_copy_(0, i, x.roll(-1, -1)).roll(1, 0)) + 0,
        count(3, 2),
        tensor([2, 0, 1]),
    ),
    "quantized_pool": Case(requantized_pool, tensor([[[[6]]]], dtype=torch.uint8)),
    "var_mean_infinite": Case(lambda x: torch.var_mean(x, 0)[1], torch.full((2, 2), -INFINITY)),
    "batch_norm_strides": Case(
        lambda x, m, v: F.batch_norm(x, m, v, training=True, momentum=0.0),
        ones(2, 2, 2).permute(0, 2, 1),
        ones(2),
        ones(2),
    ),
    "bce_strides": Case(
        lambda x, y: F.binary_cross_entropy(x, y, reduction="none"), ones(2, 2).t(), ones(2, 2)
    ),
    "mask_equal": Case(lambda x, y: (x.byte() >= x.byte()) == y, count(17), count(17) > 3),
    "min_dim_bool": Case(lambda x: x.logical_xor(x).min(0)[0], ones(2, 1)),
    "floor_divide": Case(lambda x, y: x // y, ones(1), tensor([0.1])),
    "argmax_transposed": Case(lambda x: (x + 1).argmax(), tensor([[1.0, 9, 2], [3, 4, 5]]).t()),
    "pool_index_padding": Case(
        lambda x: F.max_pool2d(x, 2, 2, 1, return_indices=True)[1], torch.full((1, 1, 1), -INFINITY)
    ),
    "bilinear_same_size": Case(
        lambda x: F.interpolate(x, scale_factor=1.1, mode="bilinear"), count(1, 1, 1, 3)
    ),
    "cumsum_constant": Case(
        lambda x: torch.full((1, 3), 0.6).cumsum(1, dtype=torch.int64) + x, zeros(1)
    ),
    "arange_narrow": Case(
        lambda x: (torch.arange(4, dtype=torch.int8) * 100).long() + x, tensor([0])
    ),
    "arange_bool": Case(lambda x: torch.arange(3).float().bool().float() + x, zeros(1)),
    "abs_int8": Case(lambda x: x.abs().float(), tensor([-128], dtype=torch.int8)),
    "times_zero": Case(lambda x: x * 0, tensor([NAN])),
    "remainder_large": Case(lambda x, y: x % y, torch.full((32,), 1e20), torch.full((32,), 3.0)),
    "acosh_large": Case(torch.acosh, torch.full((32,), 1e30)),
    "expm1_small": Case(lambda x: x.expm1() * 1e10, torch.full((32,), 1e-10)),
    "atanh_small": Case(lambda x: x.atanh() * 1e10, torch.full((32,), 1e-10)),
    "softshrink_nan": Case(F.softshrink, tensor([NAN])),
    "std_large": Case(lambda x: x.std().log(), tensor([1e30, -1e30])),
    "nextafter_half": Case(lambda x, y: x.nextafter(y), ones(1).half(), zeros(1).half()),
    "sum_bool": Case(lambda x: x.sum(dtype=torch.bool), tensor([1, -1])),
}

from typing import Any

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch import ones, tensor
from torch.nn import functional as F

from .case import INFINITY, NAN, Case, count

PROMISES_MEMORY = False


def run(case: Case) -> Any:
    exported = torch.export.export(case, case.inputs)
    edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
    program = Runtime.get().load_program(edge.to_executorch().buffer)
    return [x.clone() for x in program.load_method("forward").execute(case.inputs)]


BUGS = {
    "remainder_sign": Case(lambda x: x % 2, tensor([-1])),
    "prelu_rank": Case(F.prelu, ones(1, 1), weight=ones(1)),
    "max_dim": Case(lambda x: x.max(2).values, ones(1, 1, 1, 1)),
    "constant_order": Case(lambda w: w / 1 * 1, weight=ones(())),
    "irfft_layout": Case(lambda x: torch.fft.irfft(x, dim=1), ones(1, 2, 1)),
    "gelu_tanh": Case(lambda x: F.gelu(x, approximate="tanh"), tensor([-3.0])),
    "fused_activations": Case(lambda x: F.relu6(x + x).relu(), tensor([9.0])),
    "shared_weight": Case(
        lambda x, w: F.conv2d(x, w) + F.conv_transpose2d(x, w),
        count(1, 2, 1, 1),
        weight=count(2, 2, 1, 1),
    ),
    "layer_norm_offset": Case(lambda x: F.layer_norm(x, [3]), count(3) + 10000),
    "pool_divisor": Case(lambda x: F.avg_pool2d(x, 2, 2, 1, False, False, 4), ones(1, 1, 2, 2)),
    "bilinear_scale": Case(
        lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"), count(1, 1, 1, 3)
    ),
    "half_sums": Case(lambda x: x.cumsum(0)[-1], ones(300).bfloat16()),
    "integers_as_doubles": Case(lambda x: x.fmod(7), tensor([2**62 + 2])),
    "sqrt_extremes": Case(torch.sqrt, tensor([INFINITY])),
    "nan_dropped": Case(lambda x: F.max_pool2d(x, 2, 2), tensor([[[[1.0, NAN], [0, 0]]]])),
    "sign_nan": Case(torch.sign, tensor([NAN])),
    "sin_large": Case(torch.sin, tensor([3e38])),
    "clone_output": Case(lambda x: (y := x + x, y.clone()), ones(2)),
    "unit_axis_order": Case(lambda x: (x >= 0).amax(-1), ones(1, 2, dtype=torch.bool).mT),
    "hardtanh_default": Case(lambda x: F.hardtanh(x, 0, 1), ones(1)),
    "pool_default_stride": Case(
        lambda x: F.avg_pool2d(x, 2, count_include_pad=False), ones(1, 1, 2, 2)
    ),
    "pool_short_lists": Case(lambda x: F.max_pool2d(x, [2], [2]), ones(1, 1, 2, 2)),
    "pool_unbatched": Case(lambda x: F.max_pool2d(x, 2, 2), ones(1, 2, 2)),
    "slice_before_start": Case(lambda x: x[-9:2] + 1, count(5)),
    "linear_vector": Case(F.linear, ones(2), weight=ones(2)),
    "softmax_scalar": Case(lambda x: x.softmax(-1), ones(())),
    "seven_axes": Case(lambda x: x + x, ones([1] * 7)),
    "weight_as_operand": Case(
        lambda x, w: F.conv2d(x, w) + w, ones(1, 2, 1, 1), weight=ones(2, 2, 1, 1)
    ),
    "conv1d_twice": Case(
        lambda x, w: F.conv1d(F.conv1d(x, w), w), ones(1, 2, 2), weight=ones(2, 2, 1)
    ),
    "addmm_same_input": Case(lambda x, w: x.addmm(x, w), ones(2, 2), weight=ones(2, 2)),
}

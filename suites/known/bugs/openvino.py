import os
from typing import Any

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import openvino as ov
import torch
from openvino.frontend.pytorch.fx_decoder import TorchFXPythonDecoder
from torch import ones, tensor, zeros
from torch.nn import functional as F

from .case import NAN, Case, aten, count, quantized

PROMISES_MEMORY = False


def run(case: Case) -> Any:
    exported = torch.export.export(case, case.inputs)
    module = ov.convert_model(TorchFXPythonDecoder.from_exported_program(exported, False))
    runtime = ov.compile_model(module, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    outputs = runtime([x.numpy() for x in case.inputs])
    return [torch.from_numpy(outputs[y]) for y in runtime.outputs]


def doubled_in_a_list(x: torch.Tensor) -> torch.Tensor:
    y = x + 1
    torch._foreach_mul_([y], 2)
    return y


def zeroed_view(x: torch.Tensor) -> torch.Tensor:
    torch._foreach_zero_([view := x.view(2)])
    return view


def quantized_transposed(x: torch.Tensor, w: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    x = quantized.quantize_per_tensor(x, 1.0, 0, 0, 255, torch.uint8)
    x = quantized.dequantize_per_tensor(x, 1.0, 0, 0, 255, torch.uint8)
    w = quantized.dequantize_per_channel(w, scale, scale.long() - 1, 0, -127, 127, torch.int8)
    return F.conv_transpose2d(x, w)


FIRST = zeros(1, dtype=torch.int64)
BUGS = {
    "round_decimals": Case(lambda x: x.round(decimals=1), tensor([0.26])),
    "pool_ceil_padding": Case(lambda x: F.avg_pool1d(x, 3, 2, 1, ceil_mode=True), ones(1, 1, 4)),
    "antialias": Case(
        lambda x: F.interpolate(x, (1, 2), mode="bilinear", antialias=True, align_corners=True),
        count(1, 1, 1, 4),
    ),
    "matrix_norm_order": Case(lambda x: torch.linalg.norm(x, -1), count(2, 2)),
    "bag_padding_index": Case(
        lambda i, w: F.embedding_bag(i, w, mode="sum", padding_idx=1), tensor([[0, 1]]), count(2, 1)
    ),
    "safe_softmax": Case(lambda x: aten._safe_softmax(x, 0), tensor([float("-inf")])),
    "narrow_saturates": Case(lambda x, y: x - y, *tensor([[1], [2]], dtype=torch.uint8)),
    "matmul_saturates": Case(lambda x: x @ x, tensor([[12]], dtype=torch.int8)),
    "double_as_float": Case(lambda x: x + x, tensor([16777217.0], dtype=torch.float64)),
    "double_infinity": Case(
        lambda x: x.div(0, rounding_mode="trunc"), ones(1, dtype=torch.float64)
    ),
    "compare_nan": Case(lambda x: x >= NAN, ones(1)),
    "lerp_end": Case(lambda x, y: x.lerp(y, 1), tensor([4e19]), ones(1)),
    "foreach_lost": Case(doubled_in_a_list, ones(1)),
    "all_two_axes": Case(lambda x: x.all((0, 1)), ones(1, 2, dtype=torch.bool)),
    "cumsum_dtype": Case(lambda x: x.cumsum(0), ones(1, dtype=torch.int32)),
    "prod_dtype": Case(lambda x: x.prod(0), ones(1, dtype=torch.int32)),
    "conv_unbatched": Case(F.conv1d, ones(1, 1), ones(1, 1, 1)),
    "norm_statistics": Case(
        lambda x, w: aten.native_layer_norm(x, [2], w, w, 1e-5)[2], count(1, 2), ones(2)
    ),
    "maximum_bool": Case(torch.maximum, tensor([True]), tensor([False])),
    "aminmax_bool": Case(lambda x: x.aminmax()[0], tensor([True])),
    "gcd_matrix": Case(torch.gcd, tensor([[4, 6], [8, 9]]), tensor([[6, 4], [2, 3]])),
    "min_scalar": Case(lambda x: x.min(0).indices, ones(())),
    "index_select_scalar": Case(lambda x, i: x.index_select(0, i), ones(()), FIRST),
    "index_add_scalar": Case(lambda x, i, y: x.index_add(0, i, y), ones(()), FIRST, ones(())),
    "index_fill_integer": Case(lambda x, i: x.index_fill(0, i, 2), ones(1), FIRST),
    "gather_smaller_index": Case(lambda x, i: x.gather(1, i), count(2, 1), FIRST[None]),
    "addcmul_promotion": Case(torch.addcmul, ones(1), ones(1), FIRST),
    "pool_empty_batch": Case(lambda x: F.max_pool2d(x, 1), zeros(0, 1, 2, 2)),
    "select_scatter_twice": Case(
        lambda x, y: x.select_scatter(x[-1], 0, 0).select_scatter(y, 0, -1), count(2, 2), ones(2)
    ),
    "foreach_on_view": Case(zeroed_view, ones(2)),
    "quantized_transposed": Case(
        quantized_transposed, ones(1, 1, 1, 1), ones(1, 1, 1, 1, dtype=torch.int8), ones(1)
    ),
    "cdist_odd_power": Case(lambda x, y: torch.cdist(x, y, 1.5), zeros(1, 1), ones(1, 1)),
    "var_correction": Case(lambda x: x.var(correction=0.5), tensor([0.0, 3.0])),
    "var_empty": Case(lambda x: x.var(False), zeros(0)),
    "index_copy_scalar": Case(lambda x, i, y: x.index_copy(0, i, y), zeros(()), FIRST, ones(())),
    "masked_scatter_broadcast": Case(
        torch.masked_scatter, zeros(2), ones(2, 2, dtype=torch.bool), count(2, 2)
    ),
    "take_flattened": Case(torch.take_along_dim, count(2, 2), FIRST[None]),
    "squeeze_not_one": Case(lambda x: F.max_pool2d(x.squeeze(0), 1), ones(2, 1, 1, 1)),
    "norm_beside_tril": Case(
        lambda x, y, mask: torch.where(mask, F.group_norm(y, 1), x.tril()),
        *(count(1, 1, 1, 2), count(2, 2, 2, 2), count(2, 2, 2) > 3),
    ),
    "index_empty": Case(lambda x, i: x[i], ones(1, 1), FIRST[:0]),
}

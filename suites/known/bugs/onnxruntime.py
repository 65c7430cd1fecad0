import os
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort
import torch
from torch import ones, tensor
from torch.nn import functional as F

from .case import Case, count

PROMISES_MEMORY = False


def run(case: Case) -> Any:
    program = torch.onnx.export(torch.export.export(case, case.inputs), verbose=False)
    session = ort.InferenceSession(program.model_proto.SerializeToString())
    names = (x.name for x in session.get_inputs())
    feed = dict(zip(names, map(ort.OrtValue.from_dlpack, case.inputs), strict=True))
    return [torch.from_dlpack(y) for y in session.run_with_ort_values(None, feed)]


BUGS = {
    "batch_norm_training": Case(
        lambda x, mean, var: F.batch_norm(x, mean, var, var, mean, training=True),
        *(count(2, 1), ones(1), ones(1)),
    ),
    "scatter_mean": Case(
        lambda x, i, y: x.scatter_reduce(0, i, y, "mean"), ones(1), tensor([0]), tensor([5.0])
    ),
    "erfcx_large": Case(torch.special.erfcx, tensor([6.0])),
    "log_ndtr_tail": Case(torch.special.log_ndtr, tensor([-8.0])),
    "sigmoid_tail": Case(lambda x: x.sigmoid() * 1e9, tensor([-20.0])),
    "full_double": Case(lambda x: x.new_full([1], 16777217.0, dtype=torch.float64), ones(1)),
    "softmax_dtype": Case(lambda x: x.softmax(0, dtype=torch.float64) * 1e9, tensor([0.0, 1.0])),
    "accumulate_dropped": Case(
        lambda x, y: x.index_put([tensor([0])], y, accumulate=True), ones(1, 2), count(1, 2)
    ),
    "squeeze_not_one": Case(lambda x: x.squeeze(0), ones(2, 1)),
    "signbit_zero": Case(torch.signbit, tensor([-0.0])),
    "any_uint8": Case(lambda x: x.any(0), ones(1, dtype=torch.uint8)),
    "sum_bfloat16": Case(lambda x: x.sum((0, -1), keepdim=True), ones(1, 2, dtype=torch.bfloat16)),
    "add_bool": Case(lambda x: x.add(x, alpha=True), tensor([True])),
    "round_integers": Case(torch.round, tensor([1], dtype=torch.int32)),
    "matmul_int8": Case(lambda x: x @ x, ones(1, 1, dtype=torch.int8)),
    "pow_narrow": Case(lambda x: x**2, tensor([2], dtype=torch.int8)),
    "prod_uint8": Case(lambda x: x.prod(0, dtype=torch.uint8), tensor([2.0, 3.0])),
    "cross_entropy_soft": Case(F.cross_entropy, count(1, 2), tensor([[0.5, 0.5]])),
    "diagonal_scatter": Case(torch.diagonal_scatter, count(2, 2), ones(2)),
    "repeat_output_size": Case(
        lambda x, n: x.repeat_interleave(n, 0, output_size=2), ones(1), tensor([2])
    ),
    "attention_3d": Case(lambda x: F.scaled_dot_product_attention(x, x, x), ones(1, 1, 1)),
    "transposed_padding": Case(
        lambda x, w: F.conv_transpose1d(x, w, output_padding=1, dilation=2),
        *(ones(1, 1, 1), ones(1, 1, 1)),
    ),
}

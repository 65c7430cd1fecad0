from typing import Any

import torch
from torch import ones, tensor, zeros
from torch.nn import functional as F
from tvm import cpu, relax, runtime
from tvm.relax.frontend.torch import from_exported_program

from .case import NAN, Case, aten, count

PROMISES_MEMORY = False


def run(case: Case) -> Any:
    module = from_exported_program(torch.export.export(case, case.inputs))
    main = relax.VirtualMachine(relax.build(module, "llvm"), cpu())["main"]
    return [torch.from_dlpack(x) for x in main(*map(runtime.from_dlpack, case.inputs))]


BUGS = {
    "add_alpha": Case(lambda x: x.add(x, alpha=2), ones(1)),
    "selu_scale": Case(F.selu, ones(1)),
    "index_negative": Case(lambda x, i, j: x[i, j], count(2, 2), tensor([1]), tensor([-1])),
    "index_pairs": Case(lambda x, i: x[:, i, i], count(1, 2, 2), tensor([0, 1])),
    "any_maximum": Case(lambda x: x.any(0), tensor([-3.0, 0.0])),
    "matmul_dtype": Case(lambda x: x @ x, tensor([[4097]])),
    "pool_indices": Case(lambda x: F.max_pool2d(x, 2, return_indices=True)[1], count(1, 1, 2, 2)),
    "layer_norm_mean": Case(
        lambda x, w: aten.native_layer_norm(x, [2], w, w, 0.0)[1], count(1, 2), ones(2)
    ),
    "group_norm_mean": Case(
        lambda x, w: aten.native_group_norm(x, w, w, 1, 1, 2, 1, 0.0)[1], count(1, 1, 2), ones(1)
    ),
    "batch_norm_mean": Case(
        lambda x, w, mean, var: aten.native_batch_norm(x, w, w, mean, var, True, 0.1, 1e-5)[1],
        *(count(2, 1, 1), ones(1), ones(1), ones(1)),
    ),
    "grid_sample_shape": Case(
        lambda x, grid: F.grid_sample(x, grid, align_corners=True),
        *(ones(1, 1, 1, 1), ones(1, 1, 1, 2)),
    ),
    "antialias": Case(lambda x: aten._upsample_bilinear2d_aa(x, [1, 2], False), count(1, 1, 1, 4)),
    "linspace_dtype": Case(lambda x: torch.linspace(x, 3, 2, device="cpu"), ones(())),
    "float_scalar": Case(lambda x: x - 0.5, tensor([1])),
    "bool_arithmetic": Case(torch.isfinite, ones(1)),
    "clamp_integers": Case(lambda x: x.clamp_min(x), tensor([1])),
    "where_promotion": Case(lambda x: x.heaviside(x), ones(1)),
    "sigmoid_integers": Case(torch.sigmoid, tensor([0])),
    "floor_divide_scalar": Case(lambda x: torch.floor_divide(x, -3), tensor([1])),
    "conv_half": Case(lambda x: F.conv2d(x, x, x.flatten()), ones(1, 1, 1, 1).half()),
    "index_put_rows": Case(lambda x, i: x.index_put([i], x), ones(1, 1), tensor([0])),
    "index_slices": Case(lambda x: F.interpolate(x, [1, 1, 3]), ones(1, 2, 1, 1, 1)),
    "zero_norm": Case(lambda x: torch.linalg.vector_norm(x, ord=0), ones(1)),
    "argmax_nan": Case(torch.argmax, tensor([1.0, NAN, 3.0])),
    "topk_nan": Case(lambda x: x.topk(2, largest=False)[0], tensor([3.0, NAN, 1.0])),
    "clamp_order": Case(lambda x: x.clamp(2, 1), zeros(1)),
    "floor_divide": Case(lambda x, y: x // y, ones(1), tensor([0.1])),
    "expm1_small": Case(lambda x: x.expm1() * 1e10, tensor([1e-10])),
    "half_sums": Case(lambda x: x.sum(0), ones(3000).half()),
    "prod_narrow": Case(torch.prod, tensor([100, 100], dtype=torch.int8)),
    "all_empty": Case(torch.all, ones(0)),
    "resize_scale": Case(lambda x: F.interpolate(x, scale_factor=1.5), count(1, 1, 1, 3)),
    "scalar_tensor_dtype": Case(torch.add, ones(1).half(), ones(())),
    "index_put_mask": Case(
        lambda x, mask, y: x.index_put([mask], y), ones(1), tensor([True]), zeros(())
    ),
    "softmax_scalar": Case(lambda x: x.softmax(-1), ones(())),
    "scatter_larger_source": Case(
        lambda x, i, y: x.scatter(0, i, y), zeros(1), tensor([0]), ones(2)
    ),
    "pow_integers": Case(lambda x: 2**x, tensor([2])),
    "resize_to_one": Case(
        lambda x: F.interpolate(x, 1, mode="bilinear", align_corners=True), ones(1, 1, 2, 2)
    ),
    "slice_empty": Case(lambda x: x[3:1] + 1, count(5)),
    "split_empty": Case(lambda x: x.split([0, 2])[1], ones(2)),
    "cat_empty": Case(lambda x, y: torch.cat([x, y]), ones(1, 1), ones(0)),
    "group_norm_plain": Case(lambda x: F.group_norm(x, 1), ones(1, 1, 2)),
}

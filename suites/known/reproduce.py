"""Show the bugs of docs/bugs.md with torch and a compiler alone.

python suites/known/reproduce.py tvm                # all of one compiler
python suites/known/reproduce.py tvm.add_alpha      # one bug

It exits 1 while any of them shows, and 0 once all are fixed.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, ones, tensor
from torch.nn import functional as F

aten = torch.ops.aten


class Case(torch.nn.Module):
    """`weight` follows the inputs, as a parameter."""

    def __init__(self, call: Callable[..., Tensor], *inputs: Tensor, weight: Tensor | None = None):
        super().__init__()
        self.call, self.inputs = call, inputs
        self.weights = torch.nn.ParameterList([] if weight is None else [weight])

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.call(*inputs, *self.weights)


def count(*shape: int) -> Tensor:
    return torch.arange(1.0, torch.Size(shape).numel() + 1).reshape(shape)


BUGS = {
    "inductor.any_uint8": Case(lambda x: x.any(), tensor([3], dtype=torch.uint8)),
    "inductor.dropout_copy": Case(lambda x: F.dropout(x, training=False), ones(1)),
    "inductor.chunk_strides": Case(
        lambda x: x.clamp(max=5).chunk(2)[1], ones(1, 2, 2, 1).permute(2, 0, 1, 3)
    ),
    "inductor.pad_format": Case(
        lambda x: F.pad(x[None].clamp(min=x), [1, 1]), ones(2, 2, 2).permute(2, 0, 1)
    ),
    "executorch.remainder_sign": Case(lambda x: x % 2, tensor([-1])),
    "executorch.prelu_rank": Case(F.prelu, ones(1, 1), weight=ones(1)),
    "executorch.max_dim": Case(lambda x: x.max(2).values, ones(1, 1, 1, 1)),
    "executorch.constant_order": Case(lambda w: w / 1 * 1, weight=ones(())),
    "executorch.irfft_layout": Case(lambda x: torch.fft.irfft(x, dim=1), ones(1, 2, 1)),
    "executorch.gelu_tanh": Case(lambda x: F.gelu(x, approximate="tanh"), tensor([-3.0])),
    "tvm.add_alpha": Case(lambda x: x.add(x, alpha=2), ones(1)),
    "tvm.selu_scale": Case(F.selu, ones(1)),
    "tvm.index_negative": Case(lambda x, i, j: x[i, j], count(2, 2), tensor([1]), tensor([-1])),
    "tvm.index_pairs": Case(lambda x, i: x[:, i, i], count(1, 2, 2), tensor([0, 1])),
    "tvm.any_maximum": Case(lambda x: x.any(0), tensor([-3.0, 0.0])),
    "tvm.matmul_dtype": Case(lambda x: x @ x, tensor([[4097]])),
    "tvm.pool_indices": Case(
        lambda x: F.max_pool2d(x, 2, return_indices=True)[1], count(1, 1, 2, 2)
    ),
    "tvm.layer_norm_mean": Case(
        lambda x, w: aten.native_layer_norm(x, [2], w, w, 0.0)[1], count(1, 2), ones(2)
    ),
    "tvm.group_norm_mean": Case(
        lambda x, w: aten.native_group_norm(x, w, w, 1, 1, 2, 1, 0.0)[1], count(1, 1, 2), ones(1)
    ),
    "tvm.batch_norm_mean": Case(
        lambda x, w, mean, var: aten.native_batch_norm(x, w, w, mean, var, True, 0.1, 1e-5)[1],
        *(count(2, 1, 1), ones(1), ones(1), ones(1)),
    ),
    "tvm.grid_sample_shape": Case(
        lambda x, grid: F.grid_sample(x, grid, align_corners=True),
        *(ones(1, 1, 1, 1), ones(1, 1, 1, 2)),
    ),
    "tvm.antialias": Case(
        lambda x: aten._upsample_bilinear2d_aa(x, [1, 2], False), count(1, 1, 1, 4)
    ),
    "tvm.linspace_dtype": Case(lambda x: torch.linspace(x, 3, 2, device="cpu"), ones(())),
    "tvm.float_scalar": Case(lambda x: x - 0.5, tensor([1])),
    "tvm.bool_arithmetic": Case(torch.isfinite, ones(1)),
    "tvm.clamp_integers": Case(lambda x: x.clamp_min(x), tensor([1])),
    "tvm.where_promotion": Case(lambda x: x.heaviside(x), ones(1)),
    "tvm.sigmoid_integers": Case(torch.sigmoid, tensor([0])),
    "tvm.floor_divide_scalar": Case(lambda x: torch.floor_divide(x, -3), tensor([1])),
    "tvm.conv_half": Case(lambda x: F.conv2d(x, x, x.flatten()), ones(1, 1, 1, 1).half()),
    "tvm.index_put_rows": Case(lambda x, i: x.index_put([i], x), ones(1, 1), tensor([0])),
    "tvm.index_slices": Case(lambda x: F.interpolate(x, [1, 1, 3]), ones(1, 2, 1, 1, 1)),
    "tvm.zero_norm": Case(lambda x: torch.linalg.vector_norm(x, ord=0), ones(1)),
}


def inductor(case: Case) -> Any:
    torch._dynamo.reset()
    return torch.compile(case)(*case.inputs)


def executorch(case: Case) -> Any:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime

    exported = torch.export.export(case, case.inputs)
    edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
    program = Runtime.get().load_program(edge.to_executorch().buffer)
    return program.load_method("forward").execute(case.inputs)[0]


def tvm(case: Case) -> Any:
    from tvm import cpu, relax, runtime
    from tvm.relax.frontend.torch import from_exported_program

    module = from_exported_program(torch.export.export(case, case.inputs))
    main = relax.VirtualMachine(relax.build(module, "llvm"), cpu())["main"]
    return torch.from_dlpack(main(*map(runtime.from_dlpack, case.inputs))[0])


def described(y: Tensor, case: Case, with_memory: bool) -> str:
    text = f"{y.double().round(decimals=4).tolist()} {y.dtype}"
    is_input = any(y.data_ptr() == x.data_ptr() for x in case.inputs)
    return (
        f"{text}, strides {y.stride()}{', the input itself' if is_input else ''}"
        if with_memory
        else text
    )


def shows(name: str) -> bool:
    case, compiler = BUGS[name], globals()[name.partition(".")[0]]
    promises_memory = compiler is inductor
    right = described(case(*case.inputs), case, promises_memory)
    try:
        got = described(compiler(case), case, promises_memory)
    except ImportError:
        raise
    except Exception as error:
        got = f"{type(error).__name__}: {error!s:.300}"
    print(f"{name}{' (fixed)' if got == right else ''}\n  eager:    {right}\n  compiled: {got}")
    return got != right


if __name__ == "__main__":
    names = [name for name in BUGS if {name, name.partition(".")[0]} & set(sys.argv[1:])]
    if not names:
        print(__doc__, *BUGS, sep="\n", file=sys.stderr)
        sys.exit(2)
    with torch.no_grad():
        sys.exit(sum(map(shows, names)) > 0)

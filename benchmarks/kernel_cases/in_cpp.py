"""The kernels of extension.cpp, which this builds."""

from pathlib import Path

import torch
from torch.utils.cpp_extension import load

from kernel_cases import kernel, row_max, row_sum
from kernel_cases.in_python import MATRICES, PAIR, ROWS

load(
    "benchmark_cpp",
    [str(Path(__file__).with_name("extension.cpp"))],
    ["-O1"],
    is_python_module=False,
)

for name, *facts in [
    ("add_rounds_up_to_vectors", torch.add, PAIR, "memory", "ROCm/aiter#5290"),
    ("relu_ignores_strides", torch.relu, ROWS, "layout", "pytorch/executorch#22192"),
    ("maximum_starts_at_zero", row_max, ROWS, "values"),
    ("maximum_of_rows", row_max, ROWS),
    ("sum_term_by_term", row_sum, ROWS),
    ("matmul_of_three_loops", torch.matmul, MATRICES),
]:
    kernel(*facts, form="C++", name=name)(getattr(torch.ops.benchmark_cpp, name))

"""Find the custom operators that a reference calls. Both sides then run the same kernel."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from orchestrator.worker.judge.modes import EagerMode

OF_TORCH = {
    *("aten", "prim", "prims", "higher_order", "profiler", "inductor", "export", "debug"),
    *("mkl", "mkldnn", "mkldnn_prepacked", "onednn", "quantized", "_quantized", "sparse", "onnx"),
    *("quantized_decomposed", "rngprims", "debugprims", "streams", "fsdp", "symm_mem", "_dtensor"),
    *("c10d", "c10d_functional", "_c10d_functional", "_c10d_functional_autograd", "_test"),
}
NOT_JUDGED = (
    "the custom operator {} itself was not judged, since eager runs the same kernel. "
    "Hold it to a reference, with ModelNew or assert_matches(..., reference=...)"
)


def called_by(run: Callable[[], object]) -> list[str]:
    """`run` is called only if this process has used an operator that may be custom."""
    with suppress(Exception), OperatorNames() as mode:
        if not OF_TORCH.issuperset(torch.ops):
            run()
    return list(mode.names)


class OperatorNames(EagerMode):
    def __init__(self) -> None:
        super().__init__()
        self.names: dict[str, None] = {}

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func.namespace not in OF_TORCH:
            self.names[func.name()] = None
        return func(*args, **kwargs)

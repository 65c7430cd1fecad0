"""All that is private to ExecuTorch, and so may differ in another version."""

from __future__ import annotations

from typing import Any

# Those of portable/edge_passes.py are among them: a bundle carries that file alone.
NAMES = (
    "executorch.exir:EdgeCompileConfig._check_ir_validity",
    "executorch.exir:EdgeProgramManager.exported_program",
    "executorch.exir:ExecutorchProgramManager.exported_program",
    "executorch.exir.program._program:_transform",
)
# As in ExecuTorch's own harness: many operators outside the core set have kernels all the same.
EDGE_CONFIG = {"_check_ir_validity": False}
RESET_THREADS = "executorch.extension.pybindings.portable_lib:_unsafe_reset_threadpool"
KEEP_STATE = "executorch.exir.passes.init_mutable_pass:InitializedMutableBufferPass"
DUPLICATE_QUANTIZATION = (
    "executorch.backends.transforms.duplicate_dynamic_quant_chain:DuplicateDynamicQuantChainPass"
)


def may_mutate(exported: Any) -> bool:
    return bool(exported.graph_signature.user_inputs_to_mutate) or any(
        getattr(getattr(node.target, "_schema", None), "is_mutable", False)
        for module in exported.graph_module.modules()
        for node in module.graph.nodes
    )

"""All that is private to ExecuTorch, and so may differ in another version."""

from __future__ import annotations

import inspect
import pkgutil
import re
from collections.abc import Iterable
from typing import Any

from executorch import exir
from torch.fx.passes.infra.pass_base import PassBase

from orchestrator.model.blame import PASS, RULE, SUBSYSTEM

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

RULES = "executorch.backends.xnnpack.partition.config:ALL_PARTITIONER_CONFIGS"
XNNPACK_PASSES = "executorch.backends.xnnpack._passes:XNNPACKPassManager"
EDGE_PASSES = "executorch.exir.program._program:_get_aten_to_edge_passes"
FINAL_PASSES = "executorch.exir.program._program:edge_to_executorch_passes"
PASS_RESULT = "executorch.exir.pass_base:PassResult"
MATCH_RULES = "get_matched_nodes_from_configs"
PART_NAMES = (
    *(RULES, XNNPACK_PASSES, EDGE_PASSES, FINAL_PASSES, PASS_RESULT),
    f"executorch.backends.xnnpack.partition.xnnpack_partitioner:XnnpackPartitioner.{MATCH_RULES}",
    "executorch.backends.xnnpack.partition.config:XNNPartitionerConfig.check_constraints",
)
# The methods through which each kind of part works, and what makes it do nothing.
REPLACEMENTS = {
    RULE: {"check_constraints": "lambda *_: False"},
    PASS: {"__call__": "lambda _, graph: PassResult(graph, False)"},
    SUBSYSTEM: {MATCH_RULES: "lambda *_: []", "ops_to_not_decompose": "lambda *_: ([], None)"},
}
# No program can be made without these.
ESSENTIAL = re.compile("SpecProp|ToOutVar|SymShapeEval|DebugHandle")
LOWERING_CODE = ("executorch.exir", "executorch.backends")
KERNEL_LISTS = (
    "kernels/portable/functions.yaml",
    "kernels/portable/custom_ops.yaml",
    "kernels/quantized/quantized.yaml",
)


def may_mutate(exported: Any) -> bool:
    return bool(exported.graph_signature.user_inputs_to_mutate) or any(
        getattr(schema_of(node.target), "is_mutable", False)
        for module in exported.graph_module.modules()
        for node in module.graph.nodes
    )


def schema_of(target: Any) -> Any:
    return getattr(target, "_schema", None)


def rules_of(node: Any) -> list[str]:
    """The names of the rules that have claimed it."""
    return list(node.meta.get("xnn_partitioner_config", ()))


def xnnpack_rules() -> list[type]:
    return list(pkgutil.resolve_name(RULES))


def xnnpack_passes() -> list[type]:
    return _optional(pkgutil.resolve_name(XNNPACK_PASSES)(None).passes)


def edge_passes() -> list[type]:
    before, after = pkgutil.resolve_name(EDGE_PASSES)(exir.EdgeCompileConfig())
    return _optional([*before, *after])


def final_passes() -> list[type]:
    return _optional(pkgutil.resolve_name(FINAL_PASSES)(exir.ExecutorchBackendConfig()))


def _optional(passes: Iterable[Any]) -> list[type]:
    """Each is a class or an instance, and a pass manager may have wrapped it in a function."""
    kinds = (x if isinstance(x, type) else type(inspect.unwrap(x)) for x in passes)
    return [x for x in kinds if issubclass(x, PassBase) and not ESSENTIAL.search(x.__name__)]

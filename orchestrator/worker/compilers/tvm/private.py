"""All that is private to TVM, and so may differ in another version."""

from __future__ import annotations

import pkgutil
from contextlib import suppress
from typing import Any

IMPORTER = "tvm.relax.frontend.torch.exported_program_translator:ExportedProgramImporter"
IMPORT = "from_exported_program"  # its method, which takes the program once it is decomposed
LEGALISATIONS = "tvm.relax.transform.legalize_ops"
PASS_MODULES = ("tvm.relax.transform", "tvm.tirx.transform", "tvm.s_tir.transform")
# The passes of relax.build that only make the code faster or smaller, and arguments to make them.
OPTIONAL_IN_BUILD: dict[str, tuple[Any, ...]] = {
    "RewriteDataflowReshape": (),
    "StaticPlanBlockMemory": (),
    "KillAfterLastUse": (),
    "CompactBufferAllocation": (),
    "StmtSimplify": (),
    "NarrowDataType": (32,),
    "LoopPartition": (),
    "StorageRewrite": (),
    "HoistIfThenElse": (),
    "UnrollLoop": (),
    "RenormalizeSplitPattern": (),
    "RemoveNoOp": (),
    "RewriteUnsafeSelect": (),
    "CommonSubexprElim": (),
}


def maker_of(name: str) -> Any:
    """None if this version has no such pass."""
    for module in PASS_MODULES:
        with suppress(AttributeError, ImportError):
            return pkgutil.resolve_name(f"{module}:{name}")
    return None


def type_of(value: Any) -> Any:
    return value.struct_info if hasattr(value, "struct_info") else value.ty


def data_of(constant: Any) -> Any:
    return constant.data if hasattr(constant, "data") else constant.value

"""All that is private to torch.onnx, onnxscript or ONNX Runtime, and so may change."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
from contextlib import suppress
from typing import Any

import torch

RULE_SET = "onnxscript.rewriter:_DEFAULT_REWRITE_RULES"
RULE_PACKAGES = ("onnxscript.rewriter.rules.common", "onnxscript.rewriter.rules.fusion")
REPLACEMENT, REPLACE = "_replacement_pattern", "get_replacement"  # of a rule, and its method
REPLACEMENT_CLASS = "onnxscript.rewriter._rewrite_rule:ReplacementPatternFunction"
FUSIONS = "onnxscript.rewriter.onnx_fusions._onnx_fusions"  # imports those that it applies
PASSES = (
    "onnxscript.optimizer._constant_folding:FoldConstantsPass",
    "onnx_ir.passes.common:CommonSubexpressionEliminationPass",
    "onnx_ir.passes.common:DeduplicateInitializersPass",
    "onnx_ir.passes.common:RemoveUnusedNodesPass",
)
REGISTRY = "torch.onnx._internal.exporter._registration:ONNXRegistry"
PART_NAMES = (RULE_SET, f"{REPLACEMENT_CLASS}.{REPLACE}", FUSIONS, REGISTRY, *PASSES)
RANGES = "pkg.torch.export.ExportedProgram.range_constraints"  # in a graph's metadata

# ONNX Runtime's log names the optimizer that holds these, and never one of them.
RULE_HOLDERS = {
    "Level1_RuleBasedTransformer": (
        *("EliminateIdentity", "EliminateSlice", "UnsqueezeElimination", "EliminateDropout"),
        *("ExpandElimination", "CastElimination", "PreShapeNodeElimination", "NoopElimination"),
        *("DivMulFusion", "FuseReluClip", "GemmSumFusion", "GemmTransposeFusion"),
        *("NotWhereFusion", "ConvAddFusion", "ConvMulFusion", "ConvBNFusion", "Pad_Fusion"),
        *("MatMul_BatchNormalization_Fusion", "LabelEncoderFusion"),
    ),
    "Level2_RuleBasedTransformer": ("ClipQuantRewrite", "ReluQuantRewrite"),
}
# They run whatever `disabled_optimizers` says.
ESSENTIAL = (
    *("EnsureUniqueDQForNodeUnit", "MemcpyTransformer"),
    *("CastFloat16Transformer", "RemoveDuplicateCastTransformer"),
)


def rules() -> dict[str, tuple[str, str, Any]]:
    """By its name, the module, the variable and the value of each rule that `optimize` applies."""
    applied = {id(getattr(x, REPLACEMENT)) for x in pkgutil.resolve_name(RULE_SET)}
    fusions = [x for x in vars(importlib.import_module(FUSIONS)).values() if inspect.ismodule(x)]
    found: dict[int, tuple[str, str, Any]] = {}
    for package in map(importlib.import_module, RULE_PACKAGES):
        for module in filter(inspect.ismodule, vars(package).values()):
            for variable, rule in vars(module).items():
                # A rule that takes its operands either way round is two, with one replacement.
                key = id(getattr(rule, REPLACEMENT, None))
                if key in applied or (module in fusions and hasattr(rule, REPLACEMENT)):
                    found.setdefault(key, (module.__name__, variable, rule))
    return {x[2].name or x[1].removesuffix("_rule"): x for x in found.values()}


def code_of(rule: Any) -> Any:
    function = getattr(rule, REPLACEMENT)._function
    return getattr(function, "__self__", function)


def translation_of(operator: Any, opset: int) -> Any:
    """The function that writes the operator in ONNX, or None."""
    for found in _registry(opset).get_decomps(operator):
        function = found.onnx_function
        return getattr(function, "func", None) or getattr(function, "function", function)
    return None


@functools.cache
def _registry(opset: int) -> Any:
    return pkgutil.resolve_name(REGISTRY).from_torchlib(opset)


def remember_repeated_work() -> None:
    """Each export parses 500 functions and lists all operators 54 times, to the same result."""
    with suppress(AttributeError, ImportError):
        traced = pkgutil.resolve_name("onnxscript:TracedOnnxFunction")
        traced.function_ir = property(_by_identity(traced.function_ir.fget))
    with suppress(AttributeError, ImportError):
        schemas = importlib.import_module("torch.onnx._internal.exporter._registration")._schemas
        schemas.op_signature_from_function = _by_identity(schemas.op_signature_from_function)
    with suppress(AttributeError, ImportError):
        utilities: Any = importlib.import_module("torch._export.utils")
        materialize, known = utilities._materialize_cpp_cia_ops, set[str]()
        registered = torch._C._dispatch_get_registrations_for_dispatch_key

        def materialize_new() -> None:
            if not known.issuperset(names := registered("CompositeImplicitAutograd")):
                materialize()
                known.update(names)

        utilities._materialize_cpp_cia_ops = materialize_new


def _by_identity(work: Any) -> Any:
    done: dict[object, tuple[Any, Any]] = {}

    def remembered(subject: Any, *args: Any, **kwargs: Any) -> Any:
        key = id(subject), args, tuple(kwargs.items())
        if key not in done:
            done[key] = subject, work(subject, *args, **kwargs)  # which keeps its id taken
        return done[key][1]

    return remembered

"""A bug planted in a Relax module. It fires only where the module in hand has the operator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tvm import relax


def plant(fault: Any, module: Any) -> Any:
    """`fault` is a PlantedFault. Returns the module that goes on into the compiler."""
    nodes: list[Any] = []

    def is_site(node: Any) -> bool:
        return isinstance(node, relax.Call) and fault.is_named(getattr(node.op, "name", ""))

    functions = {k: f for k, f in module.functions.items() if isinstance(f, relax.Function)}
    for function in functions.values():
        relax.analysis.post_order_visit(function, nodes.append)
    if not fault.found(sum(map(is_site, nodes))):
        return module
    module, corrupter = module.clone(), _corrupter(is_site)
    for name, function in functions.items():
        module[name] = corrupter.visit_expr(function)
    return module


def _corrupter(is_site: Callable[[Any], bool]) -> Any:
    @relax.expr_functor.mutator
    class Corrupter(relax.PyExprMutator):
        def visit_call_(self, call: Any) -> Any:
            call = self.visit_expr_post_order(call)
            return _wrong(self.builder_.emit(call), self.builder_) if is_site(call) else call

    return Corrupter()


def _wrong(value: Any, builder: Any) -> Any:
    kind = value.struct_info if hasattr(value, "struct_info") else value.ty
    if hasattr(kind, "fields"):
        parts = (builder.emit(relax.TupleGetItem(value, i)) for i in range(len(kind.fields)))
        return relax.Tuple([_wrong(part, builder) for part in parts])
    dtype = str(kind.dtype)
    if dtype == "bool":
        return relax.op.logical_not(value)
    if "float" in dtype:
        # A plain shift or scale would vanish in the next softmax or normalisation.
        value = relax.op.add(value, relax.op.abs(value))
    return relax.op.add(value, relax.const(1, dtype))

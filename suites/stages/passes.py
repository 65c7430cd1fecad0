"""A pass of the project's own. The pipeline names it as "passes:RemoveClones"."""

from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass


class RemoveClones(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        if op in (ops.edge.aten.clone.default, ops.edge.dim_order_ops._clone_dim_order.default):
            return args[0]
        return super().call_operator(op, args, kwargs, meta)

"""A pass under development. It is wrong on purpose: relu(-x) is not -relu(x)."""

from tvm import relax
from tvm.relax.dpl import is_op, rewrite_call, wildcard


def sink_negation():
    x = wildcard()
    pattern = is_op("relax.nn.relu")(is_op("relax.negative")(x))

    def rewrite(_, matched):
        return relax.op.negative(relax.op.nn.relu(matched[x]))

    @relax.transform.function_pass(opt_level=0)
    def run(function, module, context):
        return rewrite_call(pattern, rewrite, function)

    return run

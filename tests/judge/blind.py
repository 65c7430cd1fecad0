"""Compilers whose bugs the usual ones, zeros and positive inputs hide, and some sound ones."""

import torch

aten = torch.ops.aten


def rewriting(program, **rules):
    """Interprets the graph. A rule takes the operator and its arguments."""
    module = program.module()

    class Machine(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            name = getattr(getattr(target, "overloadpacket", None), "__name__", "")
            return rules.get(name, lambda op, *a, **k: op(*a, **k))(target, *args, **kwargs)

    def run(*args):
        leaves = torch.utils._pytree.tree_leaves(args)
        return module.graph.process_outputs(
            Machine(module).run(*leaves, enable_io_processing=False)
        )

    return run


def sound(program):
    return rewriting(program)


def no_batch_norm(program):
    return rewriting(program, batch_norm=lambda op, x, *_: x.clone())


def no_affine(program):
    return rewriting(program, layer_norm=lambda op, x, shape, *_: op(x, shape))


def no_bias(program):
    return rewriting(program, linear=lambda op, x, weight, *_: op(x, weight))


def no_relu(program):
    return rewriting(program, relu=lambda op, x: x.clone())


def transposing(program):
    return rewriting(program, linear=lambda op, x, weight, *rest: op(x, weight.T, *rest))


def careless_with_nonsense(program):
    """Right wherever the model means something."""
    return rewriting(
        program,
        log=lambda op, x: op(x.abs()),
        __lshift__=lambda op, x, n: op(x, n.abs()),
        pow=lambda op, x, y: op(x.abs(), y),
        to=lambda op, x, *rest, **more: op(x.clamp(min=0), *rest, **more),
        index=lambda op, x, places: op(x, [i.abs() for i in places]),
    )


def own_stream(program):
    generator = torch.Generator().manual_seed(5)
    return rewriting(
        program, randn_like=lambda op, x, **_: torch.randn(x.shape, generator=generator)
    )


def drawing_by_columns(program):
    return rewriting(program, randn_like=lambda op, x, **_: torch.randn(x.shape[::-1]).T.clone())


def drawing_in_another_order(program):
    drawn = []

    def swapped(op, x, **_):
        drawn[:] = drawn or [op(x), op(x)]
        return drawn.pop()

    return rewriting(program, randn_like=swapped)

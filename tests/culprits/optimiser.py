"""A function compiler with passes of its own, two of which are wrong."""

import torch

aten = torch.ops.aten


def swap(module, old, new):
    for node in module.graph.find_nodes(op="call_function", target=old):
        node.target = new


def fold_abs(module):
    swap(module, aten.abs.default, aten.clone.default)
    swap(module, aten.absolute.default, aten.clone.default)


def respell_negation(module):
    swap(module, aten.neg.default, aten.negative.default)


def fast_sine(module):
    swap(module, aten.sin.default, aten.tanh.default)


def compile(program, disable=()):
    module = program.module()
    for part in compile.parts:
        if part.__name__ not in disable:
            part(module)
    swap(module, aten.floor.default, aten.ceil.default)
    module.recompile()
    return module


compile.parts = [fold_abs, respell_negation, fast_sine]

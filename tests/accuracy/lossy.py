"""A function compiler that loses accuracy to order."""

import os

import torch


def compile(program, output="y", weights=None):
    """`output` is an expression of the right result `y` and the input `x`. `weights` names a
    parameter to round to whole numbers."""
    module = program.module()
    if weights:
        module.get_parameter(weights).data = module.get_parameter(weights).round()
    return lambda x: eval(output, {"x": x, "y": module(x), "torch": torch, "os": os})

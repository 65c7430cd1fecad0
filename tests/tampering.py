"""A compiler whose result is an expression of the right function `f` and the arguments `a`."""

import sys

import torch


def compiler(program, change="f(*a)"):
    case = sys.modules["case_subject"]
    state = {"case": case, "torch": torch, "f": program.module(), "calls": []}

    def run(*a):
        state["calls"].append(a)
        return eval(change, {**state, "a": a})

    return run


compiler.promises = ["gradients"]

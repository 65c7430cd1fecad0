"""Write a program as a case file. Several side by side, to share one compile, are a pack."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from textwrap import indent

from orchestrator.generate.program import Program
from orchestrator.generate.tensors import definitions_for

IMPORTS = "import torch\nfrom torch import nn\nfrom torch.nn import functional as F"


def case_text(programs: Sequence[Program]) -> str:
    """In a pack, `output[i]` and the arguments `p{i}_...` are those of the i-th program."""
    body = "\n\n\n".join(_alone(programs[0]) if len(programs) == 1 else _packed(programs))
    header = [text for program in programs for text in program.header]
    return "\n\n\n".join([IMPORTS, *dict.fromkeys(header + definitions_for(body)), body]) + "\n"


def _alone(program: Program) -> list[str]:
    model = _module("Model", program)
    if not program.sizes:
        return [model, _inputs("get_inputs", program)]
    calls = [f"yield inputs{sizes}" for sizes in program.sizes]
    return [model, _inputs("inputs", program), _function("get_calls", [], calls)]


def _packed(programs: Sequence[Program]) -> list[str]:
    parts, state, results, parameters = [], [], [], []
    for i, program in enumerate(programs):
        names = [f"p{i}_{name}" for name, _ in program.inputs]
        parts += [_module(f"Part{i}", program), _inputs(f"inputs{i}", program)]
        state.append(f"self.part{i} = Part{i}()")
        results.append(f"    self.part{i}({', '.join(names)}),")
        parameters += names
    parts.append(_class("Model", state, parameters, ["return (", *results, ")"]))
    if not programs[0].sizes:
        joined = " + ".join(f"inputs{i}()" for i in range(len(programs)))
        return [*parts, _function("get_inputs", [], [f"return {joined}"])]
    calls = [
        "yield " + " + ".join(f"inputs{i}{sizes}" for i, sizes in enumerate(call))
        for call in zip(*(program.sizes for program in programs), strict=True)
    ]
    return [*parts, _function("get_calls", [], calls)]


def _module(name: str, program: Program) -> str:
    body = [*program.lines, f"return {', '.join(program.outputs)}"]
    return _class(name, program.state, [name for name, _ in program.inputs], body)


def _inputs(function: str, program: Program) -> str:
    # An input needs a variable only if another is a view of it.
    viewed = {x for _, expression in program.inputs for x in re.findall(r"^x\d+", expression)}
    lines = [f"{name} = {expression}" for name, expression in program.inputs if name in viewed]
    listed = [f"    {name if name in viewed else x}," for name, x in program.inputs]
    parameters = ["n", "m"] if program.sizes else []
    return _function(function, parameters, [*lines, "return [", *listed, "]"])


def _class(name: str, state: Sequence[str], parameters: list[str], body: list[str]) -> str:
    constructor = _function("__init__", ["self"], ["super().__init__()", *state])
    forward = _function("forward", ["self", *parameters], body)
    return f"class {name}(nn.Module):\n" + indent(f"{constructor}\n\n{forward}", "    ")


def _function(name: str, parameters: list[str], body: Iterable[str]) -> str:
    return f"def {name}({', '.join(parameters)}):\n" + indent("\n".join(body), "    ")

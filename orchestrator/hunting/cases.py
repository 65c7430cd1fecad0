"""Writes one sketch, or several side by side, as a case file."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from textwrap import indent

from orchestrator.hunting.sketch import Sketch

IMPORTS = "import torch\nfrom torch import nn\nfrom torch.nn import functional as F"
SPECIAL = 'inf, nan = float("inf"), float("nan")'
# A seed of its own gives an input the same values whatever else is in the case.
DRAWN = """\
def drawn(values, shape, dtype, seed):
    order = torch.randint(len(values), shape, generator=torch.Generator().manual_seed(seed))
    return torch.tensor(values, dtype=dtype).take(order)"""


def case_text(sketches: Sequence[Sketch]) -> str:
    """Of several sketches, `output[i]` and the arguments `p{i}_...` are those of the i-th."""
    companies = {sketch.company for sketch in sketches}
    if len(sketches) != 1 and (len(companies) != 1 or None in companies):
        raise ValueError(f"only sketches of one company share a case, not of {companies}")
    header = dict.fromkeys(text for sketch in sketches for text in sketch.header)
    parts = _alone(sketches[0]) if len(sketches) == 1 else _packed(sketches)
    text = "\n\n\n".join([*header, DRAWN, *parts])
    return "\n\n".join([IMPORTS, SPECIAL]) + f"\n\n\n{text}\n"


def _alone(sketch: Sketch) -> list[str]:
    if not sketch.sizes:
        return [_module("Model", sketch), _inputs("get_inputs", sketch)]
    calls = [f"yield inputs{sizes}" for sizes in sketch.sizes]
    return [_module("Model", sketch), _inputs("inputs", sketch), _function("get_calls", [], calls)]


def _packed(sketches: Sequence[Sketch]) -> list[str]:
    parts, state, results, parameters = [], [], [], []
    for i, sketch in enumerate(sketches):
        names = [f"p{i}_{name}" for name, _ in sketch.inputs]
        parts += [_module(f"Part{i}", sketch), _inputs(f"inputs{i}", sketch)]
        state.append(f"self.part{i} = Part{i}()")
        results.append(f"    self.part{i}({', '.join(names)}),")
        parameters += names
    parts.append(_class("Model", state, parameters, ["return (", *results, ")"]))
    if not sketches[0].sizes:
        joined = " + ".join(f"inputs{i}()" for i in range(len(sketches)))
        return [*parts, _function("get_inputs", [], [f"return {joined}"])]
    calls = [
        "yield " + " + ".join(f"inputs{i}{sizes}" for i, sizes in enumerate(call))
        for call in zip(*(sketch.sizes for sketch in sketches), strict=True)
    ]
    return [*parts, _function("get_calls", [], calls)]


def _module(name: str, sketch: Sketch) -> str:
    result = f"return ({', '.join(sketch.outputs)}{',' if len(sketch.outputs) == 1 else ''})"
    return _class(name, sketch.state, [name for name, _ in sketch.inputs], [*sketch.lines, result])


def _inputs(name: str, sketch: Sketch) -> str:
    lines = [f"{name} = {expression}" for name, expression in sketch.inputs]
    lines.append(f"return [{', '.join(name for name, _ in sketch.inputs)}]")
    return _function(name, ["n", "m"] if sketch.sizes else [], lines)


def _class(name: str, state: Sequence[str], parameters: list[str], body: list[str]) -> str:
    methods = [_function("__init__", ["self"], ["super().__init__()", *state])] if state else []
    methods.append(_function("forward", ["self", *parameters], body))
    return f"class {name}(nn.Module):\n" + indent("\n\n".join(methods), "    ")


def _function(name: str, parameters: list[str], body: Iterable[str]) -> str:
    return f"def {name}({', '.join(parameters)}):\n" + indent("\n".join(body), "    ")

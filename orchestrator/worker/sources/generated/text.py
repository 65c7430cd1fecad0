"""Writes a graph as a case: one line per operator, and every value that nothing uses returned."""

import re

from orchestrator.worker.sources.generated.graph import Graph

CASE = '''\
"""A random graph of {size} operators, from seed {seed}."""

import torch
from torch import nn
from torch.nn import functional as F


class Model(nn.Module):
    def __init__(self):
        super().__init__()
{state}
    def forward({parameters}):
{body}        return {outputs}


def get_inputs():
    return [
{inputs}    ]
'''


def render(graph: Graph, size: int, seed: int) -> str:
    # The last rule may add more lines than fit. Any beginning of a graph is a graph.
    lines = dict(list(graph.lines.items())[:size])
    used = set(re.findall(r"\b[vxwb]\d+\b", " ".join(lines.values())))
    inputs, parameters, buffers = (
        {name: expression for name, expression in table.items() if name in used}
        for table in (graph.inputs, graph.parameters, graph.buffers)
    )
    state = [f"self.{name} = nn.Parameter({value})" for name, value in parameters.items()]
    state += [f'self.register_buffer("{name}", {value})' for name, value in buffers.items()]
    body = [
        f"{name} = {expression}  # {graph.values[name].dtype}{list(graph.values[name].shape)}"
        for name, expression in lines.items()
    ]
    return CASE.format(
        size=size,
        seed=seed,
        state=_indented(state),
        parameters=", ".join(["self", *inputs]),
        body=_indented(body),
        outputs=", ".join(name for name in lines if name not in used),
        inputs=_indented([f"{expression}," for expression in inputs.values()]),
    )


def _indented(lines: list[str]) -> str:
    return "".join(f"        {line}\n" for line in lines)

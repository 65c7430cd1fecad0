"""Writes a sample as a case that needs only torch: one plain call, and its inputs."""

import functools
from typing import Any

import torch

from orchestrator.worker.literals import literal
from orchestrator.worker.sources.operators import database, tensors
from orchestrator.worker.sources.operators.database import Sample

CASE = '''\
"""{sample.operator} in {sample.dtype}, on sample {sample.index} of PyTorch's OpInfo database."""

import torch
{imports}

class Model(torch.nn.Module):
    def forward({parameters}):
        return {expression}


def get_inputs():
{definitions}    return [{names}]
'''

MODULES = {"torch": torch, "F": torch.nn.functional}
IMPLIED_KEYWORDS = ("device", "requires_grad")

# OpInfo puts the main tensor first, where these functions take it second.
SWAPPED = {
    *("einsum", "where", "polygamma", "special.polygamma"),
    *("nn.functional.embedding", "nn.functional.embedding_bag"),
}
SPELLINGS = {
    "__getitem__": "{0}[{1}]",
    "zero_": "{0}.clone().zero_()",
    **{name: "{0}." + name for name in ("T", "H", "mT", "mH")},
}


class NoLiteral(ValueError):
    """An argument, such as a function, cannot be written as text."""


def render(sample: Sample) -> str:
    expression, inputs = call(sample)
    imports = "from torch.nn import functional as F\n" if expression.startswith("F.") else ""
    # ExecuTorch cannot store a named result such as torch.max's, and would never reach the kernel.
    result = eval(expression, MODULES | {name: x.clone() for name, x in inputs.items()})
    if isinstance(result, tuple) and type(result) is not tuple:
        expression = f"tuple({expression})"
    return CASE.format(
        sample=sample,
        imports=imports,
        parameters=", ".join(["self", *inputs]),
        expression=expression,
        definitions="".join(tensors.definition(name, x, sample) for name, x in inputs.items()),
        names=", ".join(inputs),
    )


def call(sample: Sample) -> tuple[str, dict[str, torch.Tensor]]:
    """The expression that applies the operator, and the tensors that it names."""
    name = database.operators()[sample.operator].name
    inputs: dict[str, torch.Tensor] = {}
    arguments = [_literal(value, inputs) for value in sample.args]
    arguments += [
        f"{key}={_literal(value, inputs, key)}"
        for key, value in sample.kwargs.items()
        if key not in IMPLIED_KEYWORDS or name == "to"
    ]
    if name in SPELLINGS:
        return SPELLINGS[name].format(*arguments), inputs
    if name in SWAPPED:
        arguments[:2] = arguments[1], arguments[0]
    function = name.removeprefix("torch.")
    if _is_function(function):
        function = f"torch.{function}".replace("torch.nn.functional.", "F.")
        return f"{function}({', '.join(arguments)})", inputs
    if hasattr(torch.Tensor, name):
        return f"{arguments[0]}.{name}({', '.join(arguments[1:])})", inputs
    return f"torch.ops.aten.{name}({', '.join(arguments)})", inputs


def _is_function(dotted_name: str) -> bool:
    parts = dotted_name.split(".")
    return callable(functools.reduce(lambda owner, part: getattr(owner, part, None), parts, torch))


def _literal(value: Any, inputs: dict[str, torch.Tensor], keyword: str | None = None) -> str:
    if isinstance(value, torch.Tensor):
        name = keyword or f"x{len(inputs)}"
        inputs[name] = value
        return name
    if isinstance(value, list):
        return f"[{', '.join(_literal(entry, inputs) for entry in value)}]"
    if isinstance(value, tuple):
        entries = [_literal(entry, inputs) for entry in value]
        return f"({entries[0]},)" if len(entries) == 1 else f"({', '.join(entries)})"
    if isinstance(value, float):
        return literal(float(value))
    if isinstance(value, str | torch.device):
        return f'"{value}"'
    if value is None or value is ... or isinstance(value, int | slice):
        return repr(value)
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
        return str(value)
    raise NoLiteral(f"an argument of type {type(value).__name__} cannot be written in a case")

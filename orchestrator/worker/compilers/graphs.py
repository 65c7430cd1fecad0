"""Describe a stage's graph, or a value's type, for a picture."""

from __future__ import annotations

import re
from typing import Any

import torch

from orchestrator.model.reproducers import Node
from orchestrator.worker.portable import inspection

RELAX_PARAMETER = re.compile(r"(\w+): R\.Tensor\((.*?\"\w+\")\)")
RELAX_BINDING = re.compile(r"^\s+(\w+)(?:: (.*?))? = (R\.[\w.]+|cls\.\w+)?(.*)$", re.MULTILINE)


class Unquoted(str):
    """Text that stands without quotes inside a list."""

    __repr__ = str.__str__


def type_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(type_text, value))
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}[{', '.join(map(str, value.shape))}]"
    return "" if value is None else type(value).__name__


def picture_nodes(artifact: Any) -> list[Node]:
    """Empty for an artifact that has no graph."""
    if hasattr(artifact, "listing"):
        return [Node(*row[:5]) for row in artifact.listing()]
    if hasattr(artifact, "script"):
        return _relax_nodes(artifact.script())
    return [
        _fx_node(node, f"{index}:")
        for index, module in enumerate(inspection.modules_of(artifact))
        for node in module.graph.nodes
    ]


def _fx_node(node: Any, prefix: str) -> Node:
    roles: Any = {"placeholder": "input", "get_attr": "weight", "output": "output"}
    label = node.name if node.op in roles else inspection.name_of(node)
    value = node.meta.get("val", node.meta.get("example_value"))
    inputs = tuple(prefix + source.name for source in node.all_input_nodes)
    return Node(prefix + node.name, label, roles.get(node.op, "operator"), type_text(value), inputs)


def _relax_nodes(text: str) -> list[Node]:
    header, _, body = text.rpartition("def main(")[2].partition("\n")
    nodes = {
        name: Node(name, name, "input", kind) for name, kind in RELAX_PARAMETER.findall(header)
    }
    for name, kind, callee, rest in RELAX_BINDING.findall(body.partition("\n    @")[0]):
        inputs = tuple(dict.fromkeys(x for x in re.findall(r"\w+", rest) if x in nodes))
        label = " ".join([callee or "=", *re.findall(r"cls\.(\w+)", rest)])
        nodes.setdefault(name, Node(name, label, "operator", kind.removeprefix("R."), inputs))
    return list(nodes.values())

"""Graphs and generated code as short text, for a diff."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import torch

from orchestrator.worker.compilers.graphs import Unquoted, type_text
from orchestrator.worker.portable.inspection import name_of

# A C++ or Triton kernel, or the body of the function that calls them.
CODE = re.compile(
    r"'''\n(.*?)'''|^ *def call\([^\n]*\n(.*?\n *return [^\n]*)", re.DOTALL | re.MULTILINE
)
NOISE = re.compile(r"\s*([{}]|#.*|assert_\w+\(.*|del \w+|args\.clear\(\)|)")


def listing(nodes: Iterable[Any]) -> str:
    return "".join(f"{_line(node)}\n" for node in nodes if node.op != "placeholder")


def call_text(name: object, args: Any, kwargs: Any) -> str:
    def shown(value: Any) -> Any:
        return Unquoted(type_text(value)) if isinstance(value, torch.Tensor) else value

    args, kwargs = torch.fx.node.map_aggregate((tuple(args), dict(kwargs)), shown)
    return f"{name}({', '.join([*map(repr, args), *(f'{k}={v!r}' for k, v in kwargs.items())])})"


def essential_lines(code: str) -> str:
    lines = "\n".join(map("".join, CODE.findall(code))).splitlines()
    return "".join(f"{line.strip()}\n" for line in lines if not NOISE.fullmatch(line))


def _line(node: Any) -> str:
    if node.op == "output":
        return f"return {node.args[0]}"
    kind = type_text(node.meta.get("val", node.meta.get("example_value")))
    return f"{node.name}{kind and ': '}{kind} = {call_text(name_of(node), node.args, node.kwargs)}"

"""The runtime's kernels for what no delegate claims. Nothing switches one off."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any

import executorch

from orchestrator.model.blame import RULE, Part
from orchestrator.worker.compilers.executorch import private
from orchestrator.worker.compilers.places import place
from orchestrator.worker.portable import inspection

DECLARATION = re.compile(r"- (?:op|func): (?:\w+::)?([\w.]+)")


def kernels_of(program: Any, graph: str) -> list[Part]:
    """Named without their overloads, which share their code."""
    nodes = (x for module in inspection.modules_of(program) for x in module.graph.nodes)
    schemas = filter(None, (private.schema_of(node.target) for node in nodes))
    return [
        Part(f"the kernel of {x.name}", _declared_at(x), RULE, after=graph, optional=False)
        for x in schemas
    ]


def _declared_at(schema: Any) -> str:
    name = schema.name.partition("::")[2]
    return _declarations().get(f"{name}.{schema.overload_name}".removesuffix("."), "")


@functools.cache
def _declarations() -> dict[str, str]:
    """The wheel has no C++, so the line that binds an operator to its function stands for it."""
    files = (Path(x, name) for x in executorch.__path__ for name in private.KERNEL_LISTS)
    return {
        found[1]: place(str(file), number)
        for file in files
        if file.exists()
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1)
        if (found := DECLARATION.match(line))
    }

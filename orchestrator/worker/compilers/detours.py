"""Switch off the translation of an operator, by having PyTorch decompose it beforehand."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch._decomp import decomposition_table

from orchestrator.worker.compilers.script import Script
from orchestrator.worker.portable import inspection

PREFIX = "translation:"
IN_PLACE = f"{PREFIX}in-place"  # all writes to a tensor or its views, which become pure operators


@functools.cache
def decompositions() -> dict[str, str]:
    """For the name of each detour, the table that has its decomposition."""
    tables = {
        "torch._decomp.decomposition_table": decomposition_table,
        "torch.export.default_decompositions()": torch.export.default_decompositions(),
    }
    return {
        f"{PREFIX}{target}": name
        for name, table in tables.items()
        for target in list(table)
        if str(target).startswith("aten.") and str(target).count(".") == 2
    }


def define(script: Script, disabled: Iterable[str]) -> None:
    names = [name for name in disabled if name.startswith(PREFIX)]
    if not names:
        return
    script.add("table = {}")
    for name in (x for x in names if x != IN_PLACE):
        script.add(f"target = torch.ops.{name.removeprefix(PREFIX)}")
        script.add(f"table[target] = {decompositions()[name]}[target]")
    script.add("exported = exported.run_decompositions(table)")


def operators_in(exported: Any) -> dict[Any, str]:
    """Each operator, the last first, with what may tell two of its bugs apart."""
    nodes = [x for module in inspection.modules_of(exported) for x in module.graph.nodes]
    return {x.target: subject_of(x) for x in reversed(nodes) if is_translated(x)}


def is_translated(node: Any) -> bool:
    is_call = node.op == "call_function" and node.target is not operator.getitem
    return is_call and "_assert" not in str(node.target)


def name_of(target: Any) -> str:
    return str(target) if hasattr(target, "_schema") else getattr(target, "__name__", str(target))


def subject_of(node: Any) -> str:
    """The dtypes that it takes, and the arguments that are not at their defaults."""
    arguments = node.target._schema.arguments if hasattr(node.target, "_schema") else ()
    given = dict(zip((x.name for x in arguments), node.args, strict=False)) | node.kwargs
    optional = (x for x in arguments if x.has_default_value() and x.name in given)
    names = [x.name for x in optional if given[x.name] != x.default_value]
    values = (x.meta.get("val") for x in node.all_input_nodes)
    dtypes = {str(x.dtype).removeprefix("torch.") for x in values if torch.is_tensor(x)}
    return " ".join([*sorted(dtypes), *names])

"""What importing a case does to torch: its settings, and the operators that it registers."""

from __future__ import annotations

import ast
import re

from orchestrator.model import scopes
from orchestrator.model.syntax_trees import (
    DEFINITIONS,
    FUNCTIONS,
    IMPORTS,
    changed,
    dotted,
    number,
    walk,
)
from orchestrator.worker.programs.code.code import Code
from orchestrator.worker.programs.code.dead_code import registers
from orchestrator.worker.programs.code.printing import unparsed

HARMLESS = re.compile(
    r"(print|[\w.]*seed|sys\.path\.\w+|warnings\.\w+|logging\.\w+)\(|sys\.path \+="
)
REGISTERING = re.compile(r"custom_op|triton_op|library|register|load_inline")
CONTRACT = re.compile(r"(custom_op|triton_op|register_fake|register_kernel|\.impl|\.define)\b")
SETTING = re.compile(r"\btorch\.(set_|use_|backends\.)|config\.[\w.]+ = |os\.environ\[.*\] = ")


def import_effects(code: Code, with_imports: bool) -> Code:
    """Those statements and all that they need. An installed package may register operators too."""
    body = code.tree.body
    kept = [x for x in body if _has_effect(x) or (with_imports and isinstance(x, IMPORTS))]
    binders = [(node, scopes.bound_globals(node)) for node in body]
    for node in kept:
        needed = scopes.read_globals(node) | {"*", "annotations"}
        kept += [x for x, names in binders if names & needed and x not in kept]
    return code.with_tree(changed(code.tree, body=[node for node in body if node in kept]))


def operator_contracts(tree: ast.Module) -> frozenset[int]:
    """The parts of each custom operator, which goes whole or not at all.

    One that no longer keeps to its schema would differ when compiled, through no bug.
    """
    functions = {x.name: x for x in tree.body if isinstance(x, FUNCTIONS)}
    found = []
    for node in tree.body:
        heads = getattr(node, "decorator_list", [node])
        if any(CONTRACT.search(unparsed(head)) for head in heads):
            named = {name for head in heads for name in scopes.read_globals(head)}
            found += [node, *(functions[name] for name in named & functions.keys())]
    return frozenset(number(part) for node in found for part in walk(node))


def may_change_settings(code: Code) -> bool:
    return bool(SETTING.search(code.text))


def _has_effect(node: ast.stmt) -> bool:
    if isinstance(node, (*DEFINITIONS, *IMPORTS)):
        return registers(node)
    if isinstance(node, ast.Assign | ast.AnnAssign):
        parts = list(walk(node))
        stores = (x for x in parts if isinstance(x, ast.Attribute | ast.Subscript))
        called = (dotted(x.func) for x in parts if isinstance(x, ast.Call))
        return not all(map(scopes.is_read, stores)) or any(map(REGISTERING.search, called))
    return not HARMLESS.match(unparsed(node))

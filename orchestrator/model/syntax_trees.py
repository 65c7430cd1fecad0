"""Edit syntax trees without changing them. A node keeps its number through every edit."""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

Node = TypeVar("Node", bound=ast.AST)
Replacement = ast.AST | list[Any] | None  # a list is spliced in, and None removes
Changes = Mapping[int, Replacement]
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
_numbers = itertools.count()


def number(node: ast.AST) -> int:
    if "number" not in vars(node):
        vars(node)["number"] = next(_numbers)
    return int(vars(node)["number"])


def changed(node: Node, **fields: Any) -> Node:
    number(node)
    result = copy.copy(node)
    vars(result).update(fields)
    return result


def rewritten(node: ast.AST, change: Callable[[Any], Replacement]) -> Any:
    """`change` sees each node after its children. What stays the same is shared."""
    fields: dict[str, Any] = {}
    for name, old in ast.iter_fields(node):
        if isinstance(old, ast.AST) and (new := rewritten(old, change)) is not old:
            fields[name] = new
        elif isinstance(old, list) and (new := _rewritten_list(old, change)) != old:
            is_block = name in ("body", "finalbody") and not isinstance(node, ast.Module)
            fields[name] = [ast.Pass()] if is_block and not new else new
    return change(changed(node, **fields) if fields else node)


def edited(node: Node, changes: Changes) -> Node:
    def change(part: ast.AST) -> Replacement:
        new = changes.get(number(part), part)
        return None if isinstance(new, IMPORTS) and not new.names else new

    return rewritten(node, change)


def _rewritten_list(nodes: list[Any], change: Callable[[Any], Replacement]) -> list[Any]:
    result: list[Any] = []
    for node in nodes:
        if not isinstance(node, ast.AST):
            result.append(node)
        elif (new := rewritten(node, change)) is not None:
            result += new if isinstance(new, list) else [new]
    return [x for x in result if not isinstance(x, ast.Pass)] or result[:1]


def walk(node: ast.AST, into: Callable[[ast.AST], bool] = lambda _: True) -> Iterator[Any]:
    """All below the node in the order of the text, each before its parts."""
    pending = list(ast.iter_child_nodes(node))[::-1]
    while pending:
        yield (current := pending.pop())
        if into(current):
            pending += list(ast.iter_child_nodes(current))[::-1]


def blocks(tree: ast.AST) -> Iterator[list[ast.stmt]]:
    """Outer ones first."""
    for node in ast.walk(tree):
        for _, value in ast.iter_fields(node):
            if isinstance(value, list) and value and isinstance(value[0], ast.stmt):
                yield value


def expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def dotted(node: ast.AST) -> str:
    """The text of a name and its attributes. Empty for any other expression."""
    if isinstance(node, ast.Attribute):
        return (owner := dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def is_literal(node: ast.AST) -> bool:
    if isinstance(node, ast.List | ast.Tuple):
        return all(map(is_literal, node.elts))
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)

"""Put something smaller in the place of an expression."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from orchestrator.model import scopes
from orchestrator.model.syntax_trees import (
    Changes,
    changed,
    dotted,
    expression,
    is_literal,
    number,
)
from orchestrator.worker.programs.code.code import Code
from orchestrator.worker.reduce.code_passes.sweeps import each_node
from orchestrator.worker.reduce.search import CodeSearch

PARTS = ("elts", "args", "keywords", "decorator_list", "bases", "ifs", "handlers", "items")
GOOD_FORM = ("staticmethod", "classmethod")  # the code may run without, and would mislead
MOST_PARTS = 8  # to try one by one. More go by halves


def take_operands(search: CodeSearch) -> None:
    modules = {*scopes.imported_names(search.best.tree), "self"}
    nodes = search.best.nodes.values()
    called = {number(x.func) for x in nodes if isinstance(x, ast.Call)}
    # With an operand in its place, a statement does nothing, and its removal was tried.
    alone = {number(x.value) for x in nodes if isinstance(x, ast.Expr)}
    returned = {number(x.value) for x in nodes if isinstance(x, ast.Return) and x.value}

    def is_value(node: ast.AST) -> bool:
        root = dotted(node).partition(".")[0]
        is_member = root == "self" and isinstance(node, ast.Attribute)
        return not is_literal(node) and (is_member or root not in modules)

    def operands(_: Code, node: Any) -> Iterator[Changes]:
        found = _operands(node) if number(node) not in called else []
        if number(node) in returned and isinstance(node, ast.Tuple | ast.Dict):
            found = list(node.elts if isinstance(node, ast.Tuple) else node.values)
        if number(node) in alone:
            found = [x for x in found if isinstance(x, ast.Call)]
        yield from ({number(node): x} for x in found if is_value(x))

    each_node(search, operands)


def take_recorded_values(search: CodeSearch) -> None:
    values = search.subject.recorded(search.best)

    def recorded(_: Code, node: Any) -> Iterator[Changes]:
        if number(node) in values:
            yield {number(node): expression(values[number(node)])}

    each_node(search, recorded)


def drop_parts(search: CodeSearch) -> None:
    """Elements, arguments, decorators and annotations."""

    def fewer(_: Code, node: Any) -> Iterator[Changes]:
        for field in PARTS:
            parts = getattr(node, field, None)
            if isinstance(parts, list) and not isinstance(node, ast.arguments):
                parts = [x for x in parts if dotted(x) not in GOOD_FORM]
                for gone in _subsets(len(parts), may_be_empty=not is_literal(node)):
                    yield dict.fromkeys(number(parts[index]) for index in gone)
        for gone in _subsets(len(node.keys), True) if isinstance(node, ast.Dict) else ():
            kept = [index for index in range(len(node.keys)) if index not in gone]
            keys, values = [node.keys[i] for i in kept], [node.values[i] for i in kept]
            yield {number(node): changed(node, keys=keys, values=values)}

    each_node(search, fewer)


def _subsets(count: int, may_be_empty: bool) -> list[range]:
    if count > MOST_PARTS:
        return [range(count // 2, count), range(count // 2)]
    return [range(x, x + 1) for x in reversed(range(count)) if may_be_empty or count > 1]


def _operands(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Call(function, arguments, keywords):
            owner = [function.value] if isinstance(function, ast.Attribute) else []
            return [*owner, *arguments, *(x.value for x in keywords)]
        case ast.BinOp(left, _, right):
            return [left, right]
        case ast.Compare(left, _, others):
            return [left, *others]
        case ast.BoolOp(_, values):
            return values
        case ast.IfExp(_, one, other):
            return [one, other]
        case ast.UnaryOp(_, operand):
            return [operand]
        case ast.Subscript(value, _, ast.Load()) | ast.Attribute(value, _, ast.Load()):
            return [value]
    return []

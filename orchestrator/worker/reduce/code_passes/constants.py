"""Make sizes small and values plain."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from orchestrator.model.syntax_trees import (
    Changes,
    Replacement,
    changed,
    dotted,
    expression,
    is_literal,
    number,
    walk,
)
from orchestrator.worker.programs.code.code import RANDOM_MAKERS, Code
from orchestrator.worker.reduce.code_passes.sweeps import each_node
from orchestrator.worker.reduce.search import CodeSearch


def shrink_integers(search: CodeSearch) -> None:
    """Equal numbers shrink together, as sizes that must agree, with tensors of that length."""
    for start in sorted(set(_sizes(search.best).values()), reverse=True):
        _shrink(search, [key for key, size in _sizes(search.best).items() if size == start], start)
    sizes = _sizes(search.best)
    for key, size in sizes.items():
        if list(sizes.values()).count(size) > 1:
            _shrink(search, [key], size)


def simplify_values(search: CodeSearch) -> None:
    def plainer(_: Code, node: Any) -> Iterator[Changes]:
        if isinstance(node, ast.Attribute) and node.attr in RANDOM_MAKERS:
            ending = "_like" if node.attr.endswith("_like") else ""
            yield {number(node): changed(node, attr=f"ones{ending}")}
        if _is_written_tensor(node):
            floats = [x for x in walk(node) if isinstance(getattr(x, "value", None), float)]
            if floats and (shape := _shape(node.args[0])):
                ones = expression(f"torch.ones({', '.join(map(str, shape))})")
                yield {number(node): changed(ones, keywords=node.keywords)}
            for digits in (0, 2):
                yield {number(x): ast.Constant(round(x.value, digits)) for x in floats}

    def floats_to_one(code: Code) -> Code | None:
        floats = [x for x in code.nodes.values() if isinstance(getattr(x, "value", None), float)]
        return code.edited(
            {number(x): ast.Constant(1.0) for x in floats if number(x) not in code.fixed}
        )

    search.try_any([floats_to_one(search.best)])
    each_node(search, plainer)


def _shrink(search: CodeSearch, places: list[int], size: int) -> None:
    """Tries 1 and 2 first, then bisects."""

    def shows(smaller: int) -> bool:
        nodes = [search.best.nodes[key] for key in places if key in search.best.nodes]
        changes: dict[int, Replacement] = {}
        for node in nodes:
            if isinstance(node, ast.Constant):
                changes[number(node)] = changed(node, value=smaller)
            else:
                changes |= dict.fromkeys(map(number, node.elts[smaller:]))
        return search.try_any([search.best.edited(changes)])

    if any(shows(smaller) for smaller in (1, 2) if smaller < size):
        return
    low = 3
    while low < size:
        middle = min((low + size) // 2, 4 * low)
        low, size = (low, middle) if shows(middle) else (middle + 1, size)


def _sizes(code: Code) -> dict[int, int]:
    """Each integer above 1, and the length of each list inside a tensor's values."""
    values = [y for x in code.nodes.values() if _is_written_tensor(x) for y in ast.walk(x.args[0])]
    found = {key: x.value for key, x in code.nodes.items() if type(vars(x).get("value")) is int}
    found = {key: size for key, size in found.items() if key not in set(map(number, values))}
    found |= {number(x): len(x.elts) for x in values if isinstance(x, ast.List | ast.Tuple)}
    return {key: size for key, size in found.items() if size > 1 and key not in code.fixed}


def _is_written_tensor(node: Any) -> bool:
    is_made = isinstance(node, ast.Call) and dotted(node.func) == "torch.tensor"
    return is_made and len(node.args) == 1 and is_literal(node.args[0])


def _shape(node: ast.expr) -> list[int]:
    elements = getattr(node, "elts", None)
    return [len(elements), *_shape(elements[0])] if elements else []

"""Take away calls and statements."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial
from typing import Any

from orchestrator.model import scopes
from orchestrator.model.syntax_trees import (
    DEFINITIONS,
    Changes,
    blocks,
    changed,
    dotted,
    expression,
    number,
    walk,
)
from orchestrator.worker.programs.code.code import Code
from orchestrator.worker.reduce.code_passes.sweeps import each_node
from orchestrator.worker.reduce.search import CodeSearch

LONG_BLOCK = 6  # statements. A shorter one is as quick to try one by one


def drop_calls(search: CodeSearch) -> None:
    """Recorded inputs take the place of their computation: the failing call's, or all up to it."""
    code, calls = search.best, search.flow.calls[: search.failure.call + 1]
    if not (old := code.function("get_calls") or code.function("get_inputs")) or None in calls:
        return
    texts = [f"def get_inputs():\n return {calls[-1]}"]
    if len(calls) > 1:
        texts.append("def get_calls():" + "".join(f"\n yield {inputs}" for inputs in calls))
    search.try_any(code.edited({number(old): ast.parse(text).body}) for text in texts)


def return_early(search: CodeSearch) -> None:
    """Bisects for the first value of a function that shows the bug."""
    for function in _long_functions(search.best):
        places = [x for x in function.body if _result_of(x)]
        _bisect(search, partial(_ending_at, search, number(function)), places[::-1])


def start_late(search: CodeSearch) -> None:
    """Bisects for the last value that can be a recorded one, which frees all before it."""
    for function in _long_functions(search.best):
        values = search.subject.recorded(search.best)
        places = [x.value for x in function.body if _result_of(x) and number(x.value) in values]
        _bisect(search, partial(_starting_at, search, number(function), values), places)


def drop_chunks(search: CodeSearch) -> None:
    """Halves of each long block, then quarters, and so on."""
    for block in list(blocks(search.best.tree)):
        size = len(block) // 2 if len(block) >= LONG_BLOCK else 0
        while size > 1:
            left = [x for x in map(number, block) if x in search.best.nodes]
            chunks = [left[start : start + size] for start in range(0, len(left), size)]
            search.sweep([partial(_without, search, chunk) for chunk in chunks[::-1]])
            size //= 2


def drop_single_statements(search: CodeSearch) -> None:
    def removal(_: Code, node: ast.stmt) -> Iterator[Changes]:
        yield {number(node): None}
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from ({number(alias): None} for alias in node.names)

    each_node(search, removal, [x for block in blocks(search.best.tree) for x in block[::-1]])


def unwrap_blocks(search: CodeSearch) -> None:
    def bodies(_: Code, node: Any) -> Iterator[Changes]:
        if isinstance(node, ast.stmt) and not isinstance(node, DEFINITIONS):
            for field in ("body", "orelse"):
                if getattr(node, field, None):
                    yield {number(node): getattr(node, field)}
        if isinstance(node, ast.For):
            target, values = ast.unparse(node.target), node.iter
            is_range = isinstance(values, ast.Call) and dotted(values.func) == "range"
            for value in [ast.Constant(0)] if is_range else getattr(values, "elts", [])[::-1]:
                first = ast.parse(f"{target} = {ast.unparse(value)}").body
                yield {number(node): [*first, *node.body]}

    each_node(search, bodies)


def _long_functions(code: Code) -> list[Any]:
    long = (x for x in scopes.functions(code.tree) if len(x.body) >= LONG_BLOCK)
    return [x for x in long if number(x.body[0]) not in code.fixed]


def _result_of(node: ast.stmt) -> str | None:
    match node:
        case ast.Assign([ast.Name(name)]):
            return name
    return None


def _bisect(search: CodeSearch, edit: Any, places: list[Any]) -> None:
    """The later its place, the more an edit takes away."""
    low, high = 0, len(places)
    while low < high:
        middle = (low + high) // 2
        if search.try_any([edit(number(places[middle]))]):
            low = middle + 1
        else:
            high = middle


def _ending_at(search: CodeSearch, function: int, last: int) -> Code | None:
    node = search.best.nodes.get(function)
    numbers = [number(x) for x in node.body] if node else []
    if not node or last not in numbers or not isinstance(node.body[-1], ast.Return):
        return None
    body = node.body[: numbers.index(last) + 1]
    result = ast.Return(expression(_result_of(body[-1]) or "None"))
    return search.best.edited({function: changed(node, body=[*body, result])})


def _starting_at(
    search: CodeSearch, function: int, values: dict[int, str], first: int
) -> Code | None:
    node = search.best.nodes.get(function)
    holders = [i for i, x in enumerate(node.body if node else ()) if first in map(number, walk(x))]
    if not (node and holders):
        return None
    name = _result_of(node.body[holders[0]])
    # As in a chain of `x = f(x)`, whose links no search for unused names would find.
    earlier = [number(x) for x in node.body[: holders[0]] if _result_of(x) == name]
    return search.best.edited({first: expression(values[first]), **dict.fromkeys(earlier)})


def _without(search: CodeSearch, numbers: list[int]) -> Code | None:
    return search.best.edited(dict.fromkeys(x for x in numbers if x not in search.best.fixed))

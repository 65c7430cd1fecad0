"""Take control flow away where the bug does not need it, and cut its bodies where it does."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from orchestrator.worker.programs import bodies, control_flow
from orchestrator.worker.programs.program import Op, Program
from orchestrator.worker.reduce.passes import operators
from orchestrator.worker.reduce.search import Edit, Search


def reduce_control_flow(search: Search) -> None:
    while _sweep(search, _openings) or _sweep(search, _cuts):
        operators.drop_chunks(search)
        operators.drop_single_operators(search)
        operators.drop_pairs(search)


def _sweep(search: Search, edits: Callable[[Search, Op], Iterator[Edit]]) -> bool:
    search.minimal, was_minimal = False, search.minimal
    changed = search.sweep([x for op in search.best.ops if op.bodies for x in edits(search, op)])
    search.minimal = was_minimal and not changed
    return changed


def _openings(search: Search, op: Op) -> Iterator[Edit]:
    yield _edit(search, op, bodies.bodies_alone)
    yield _edit(search, op, bodies.inlined)


def _cuts(search: Search, op: Op) -> Iterator[Edit]:
    for body in control_flow.result_bodies(op)[:1]:
        for index in reversed(range(len(body.outputs))):
            yield _edit(search, op, bodies.without_result, index)
    inner = [x for body in op.bodies for x in body.every_op]
    for names in _chunks([x.name for x in inner]):
        yield _edit(search, op, bodies.without_inner, names, True)
        yield _edit(search, op, bodies.without_inner, names, False)
    for index in reversed(range(len(control_flow.rows(op)))):
        yield _edit(search, op, bodies.without_rows, index)
    for name, key in ((x.name, key) for x in (op, *inner) for key in x.kwargs):
        yield partial(lambda *place: bodies.without_inner_argument(search.cut, *place), name, key)


def _edit(search: Search, op: Op, change: Callable[..., Program | None], *arguments: Any) -> Edit:
    def edit() -> Program | None:
        current = search.cut.ops.get(op.name)
        return change(search.cut, current, *arguments) if current else None

    return edit


def _chunks(names: list[str]) -> Iterator[set[str]]:
    """All, then halves, and so on down to each alone. The last come first."""
    size = len(names)
    while size:
        yield from (set(names[start : start + size]) for start in range(0, len(names), size)[::-1])
        size = (size + 1) // 2 if size > 1 else 0

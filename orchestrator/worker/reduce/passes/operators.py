"""Passes that take out operators, outputs, calls, arguments and compiler passes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from orchestrator.worker.programs.program import Program, Ref
from orchestrator.worker.reduce.passes.guesses import around
from orchestrator.worker.reduce.search import Edit, Search

LONG_GRAPH = 64  # operators


def keep_the_wrong_output(search: Search) -> None:
    index, program = search.failure.output, search.best
    if index is not None and index < len(program.outputs) and len(program.outputs) > 1:
        name = program.outputs[index].name
        if len(program.ancestors([name])) == 1:
            search.try_any(around(search, name))
        else:
            search.try_any([search.cut.keep(program.ancestors([name]))])


def narrow_to_a_window(search: Search) -> None:
    """The shortest start of a long graph that shows the bug, and then the shortest end of that."""
    if len(search.best.ops) <= LONG_GRAPH:
        return
    for step in (1, -1):
        names, cut, lost = [op.name for op in search.best.ops][::step], search.cut, 0
        shown = len(names)
        while shown - lost > 1:
            middle = (lost + shown) // 2
            if search.try_any([cut.keep(set(names[:middle]))]):
                shown = middle
            else:
                lost = middle
    # The bug needs both ends, and may need only a path between them.
    if between := {op.name for op in search.best.ops[1:-1]}:
        search.try_any([search.cut.bypassing(between)])


def drop_chunks(search: Search) -> None:
    """Halves, then quarters and so on. Probes grow with the logarithm of the graph."""
    size = (len(search.best.ops) + 1) // 2
    while size >= 2:
        names = [op.name for op in search.best.ops]
        chunks = [set(names[start : start + size]) for start in range(0, len(names), size)]
        search.sweep([edit for chunk in chunks[::-1] for edit in _chunk_edits(search, chunk)])
        size = min((size + 1) // 2, (len(search.best.ops) + 1) // 2) if size > 2 else 1


def drop_single_operators(search: Search) -> None:
    """Ends only when every way to remove any one operator was tried on the result."""
    search.minimal = False
    while search.sweep([x for op in search.best.ops[::-1] for x in _removals(search, op.name)]):
        pass
    search.minimal = True


def drop_pairs(search: Search) -> None:
    """Two operators that undo each other, such as transposes, can only go together."""

    def without(*names: str) -> Program | None:
        return search.cut.without(names) if search.cut.ops.keys() > set(names) else None

    links = [(ref.name, op.name) for op in search.best.ops for ref in op.refs]
    if search.sweep([partial(without, *link) for link in dict.fromkeys(links)]):
        drop_single_operators(search)


def drop_outputs(search: Search) -> None:
    def without(ref: Ref) -> Program | None:
        program = search.best
        outputs = tuple(other for other in program.outputs if other != ref)
        used = {x.name for op in program.ops for x in op.refs} | {x.name for x in outputs}
        is_needed = ref.name not in used and ref.name not in program.leaves
        return replace(program, outputs=outputs).tidied() if outputs and not is_needed else None

    search.sweep([partial(without, ref) for ref in search.best.outputs])


def drop_calls(search: Search) -> None:
    def keeping(calls: Sequence[int]) -> Program | None:
        program = search.best
        inputs = [leaf for leaf in program.leaves.values() if leaf.role == "input"]
        kept = [replace(leaf, values=tuple(leaf.values[i] for i in calls)) for leaf in inputs]
        return replace(program.with_leaves(kept), calls=len(calls)) if calls else None

    while search.try_any(map(keeping, _shorter(range(search.best.calls)))):
        pass


def drop_compiler_passes(search: Search) -> None:
    while passes := search.best.passes:
        fewer = ([passes[i] for i in kept] for kept in ([], *_shorter(range(len(passes)))))
        if not search.try_any(replace(search.best, passes=tuple(kept)) for kept in fewer):
            break


def drop_arguments(search: Search) -> None:
    """An argument that the bug does not need goes back to its default."""

    def without(name: str, dropped: str) -> Program | None:
        op = search.cut.ops[name]
        kwargs = {key: value for key, value in op.kwargs.items() if key != dropped}
        changed = search.best.with_op(replace(op, kwargs=kwargs))
        return search.subject.refitted(changed) if kwargs != op.kwargs else None

    def all_defaults() -> Program | None:
        return search.subject.refitted(search.best.with_default_arguments())

    each = [partial(without, op.name, key) for op in search.best.ops for key in op.kwargs]
    search.sweep([all_defaults, *each] if len(each) > 2 else each)


def _chunk_edits(search: Search, chunk: set[str]) -> list[Edit]:
    def cut() -> Program | None:
        return search.cut.without(chunk) if search.cut.ops.keys() - chunk else None

    def bypass() -> Program | None:
        # Only a chunk between two kept operators carries a path that the bug may need.
        feeders = search.best.ancestors(chunk & search.cut.ops.keys()) - chunk
        return search.cut.bypassing(chunk & search.cut.ops.keys()) if feeders else None

    return [cut, bypass]


def _removals(search: Search, name: str) -> list[Edit]:
    ways: list[Edit] = [
        lambda: search.cut.without([name]),
        lambda: search.cut.without([name], expose=True),
        lambda: search.cut.without([name], swap_roles=True),
        lambda: _refitted(search, search.cut.bypassing([name], any_shape=True), name),
    ]
    return [partial(lambda way: way() if name in search.cut.ops else None, way) for way in ways]


def _refitted(search: Search, program: Program | None, name: str) -> Program | None:
    has_feeder = any(ref.name in search.cut.ops for ref in search.cut.ops[name].refs)
    return search.subject.refitted(program) if program and has_feeder else None


def _shorter(indices: range) -> Iterator[list[int]]:
    """The last alone, then all but a half, a quarter, and so on."""
    yield list(indices[-1:])
    size = len(indices) // 2
    while size:
        for start in range(0, len(indices), size):
            yield [*indices[:start], *indices[start + size :]]
        size //= 2

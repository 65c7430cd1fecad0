"""A pass proposes candidates to a Search. A new one is a function, and a line in a list here."""

from __future__ import annotations

from collections.abc import Callable

from orchestrator.worker.reduce.passes import control_flow, operators, shapes, values
from orchestrator.worker.reduce.search import Search

Pass = Callable[[Search], None]
GRAPH_PASSES: list[Pass] = [
    operators.keep_the_wrong_output,
    operators.drop_calls,
    operators.drop_compiler_passes,
    operators.narrow_to_a_window,
    operators.drop_chunks,
    operators.drop_single_operators,
    operators.drop_pairs,
    control_flow.reduce_control_flow,
    operators.drop_outputs,
]
TENSOR_PASSES: list[Pass] = [
    operators.drop_arguments,
    shapes.collapse_dimensions,
    values.drop_special_traits,
    values.drop_names,
    shapes.shrink_dimensions,
    values.simplify_values,
    operators.drop_arguments,  # again, since a smaller kernel may no longer need its padding
    values.drop_minus_signs,
]


def shrink(search: Search) -> None:
    """Smaller tensors can free an operator or an argument, and their loss can free a dimension."""

    def parts() -> tuple[int, int]:
        return len(search.best.every_op), sum(len(op.kwargs) for op in search.best.every_op)

    parts_before = None
    for step in GRAPH_PASSES:
        step(search)
    while parts() != parts_before:
        parts_before, before = parts(), search.best
        for number, step in enumerate(TENSOR_PASSES):
            search.ask_ahead(TENSOR_PASSES[number:])
            step(search)
        if search.best is not before and len(before.ops) > 1:
            operators.drop_single_operators(search)
        if search.best is not before:
            control_flow.reduce_control_flow(search)

"""Passes over Python source. A new one is a function, and a line in a list here."""

from __future__ import annotations

from collections.abc import Callable

from orchestrator.worker.reduce.code_passes import constants, definitions, expressions, statements
from orchestrator.worker.reduce.search import CodeSearch

Pass = Callable[[CodeSearch], object]
# What takes much away for few probes comes first.
FIRST_PASSES: list[Pass] = [
    definitions.drop_dead_code,
    statements.drop_calls,
    statements.return_early,
    statements.start_late,
    statements.drop_chunks,
]
REPEATED_PASSES: list[Pass] = [
    statements.drop_single_statements,
    statements.unwrap_blocks,
    expressions.take_operands,
    definitions.drop_parameters,
]
LAST_PASSES: list[Pass] = [
    expressions.take_recorded_values,
    expressions.drop_parts,
    definitions.drop_parameters,
    definitions.inline_functions,
    definitions.inline_variables,
    constants.shrink_integers,
    constants.simplify_values,
]


def shrink_code(search: CodeSearch) -> None:
    """`minimal` once no statement can go, and no operation can give way to one of its operands."""
    for step in (*FIRST_PASSES, *REPEATED_PASSES, *LAST_PASSES):
        step(search)
    before = None
    while search.best is not before:
        before = search.best
        for step in REPEATED_PASSES:
            step(search)
        if search.best is not before:
            for step in LAST_PASSES:
                step(search)
    search.minimal = True

"""Tell apart two wrong results of one graph that differ only in their float arguments."""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from orchestrator.model.reports import Failure
from orchestrator.worker.programs.program import Op, Program
from orchestrator.worker.reduce.search import Search

OTHER_SIZES = (0.625, 1.75)  # one on each side of 1, and nothing special to a compiler


def needed_constants(search: Search) -> str:
    """What a wrong result needs of its float arguments. Empty if any will do, as for most.

    `identity` holds only their signs, so it would take a bug at one slope for that at another.
    """
    ops = [op for op in search.best.ops if _floats(op)]
    if search.failure.kind != "compute" or not ops:
        return ""
    failures: dict[float, Failure | None] = {}
    for size in OTHER_SIZES:
        program: Program | None = search.best
        for op in ops:
            program = program and program.with_op(_with_floats(op, size))
        if program and search.subject.flow(program) is not None:
            answer = search.peek(program)
            failures[size] = answer.report.failure if answer.shows else None
    sides = [size for size, failure in failures.items() if failure]
    if len(sides) == len(failures):
        alike = [size for size, x in failures.items() if x and _is_wrong_alike(x, search.failure)]
        return repr(alike) if 0 < len(alike) < len(sides) else ""
    return repr(sides or sorted(value for op in ops for value in _floats(op)))


def _is_wrong_alike(one: Failure, other: Failure) -> bool:
    """The same wrong value, or wrong by the same amount or factor."""
    pairs = zip(_laws(one), _laws(other), strict=False)
    return any(cmath.isclose(a, b, rel_tol=1e-4) for a, b in pairs)


def _laws(failure: Failure) -> Sequence[complex]:
    if not (failure.mismatches and (first := failure.mismatches[0].first)):
        return ()
    actual, expected = first
    return actual, actual - expected, actual / expected if expected else cmath.nan


def _is_ordinary_float(value: Any) -> bool:
    return isinstance(value, float) and math.isfinite(value) and abs(value) not in (0, 1)


def _floats(op: Op) -> list[float]:
    return list(filter(_is_ordinary_float, (*op.args, *op.kwargs.values())))


def _with_floats(op: Op, size: float) -> Op:
    def other(value: Any) -> Any:
        return math.copysign(size, value) if _is_ordinary_float(value) else value

    kwargs = {key: other(value) for key, value in op.kwargs.items()}
    return replace(op, args=tuple(map(other, op.args)), kwargs=kwargs)

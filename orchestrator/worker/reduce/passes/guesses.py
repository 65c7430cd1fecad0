"""Small candidates to try before any search, since its first probes compile most of the model."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import torch

from orchestrator.model.requests import Reduce
from orchestrator.worker.programs.program import Op, Program, Ref, mapped
from orchestrator.worker.reduce.passes import shapes
from orchestrator.worker.reduce.search import Search

WORTH_GUESSING = 4  # operators; a smaller graph is as quick to search
MOST_KINDS, MOST_PLACES, MOST_KNOWN, MOST_NAMED = 48, 2, 4, 3
NEIGHBOURHOODS = (2, 4, 8)


def guess(search: Search, request: Reduce) -> None:
    if len(search.best.ops) < WORTH_GUESSING:
        search.try_any([shapes.at_its_smallest(search, search.best)])
    elif not search.try_any(_candidates(search, request)) and search.failure.kind == "compute":
        search.try_any(_around_the_first_wrong_value(search))


def _candidates(search: Search, request: Reduce) -> Iterator[Program | None]:
    """A bug that another test had is a short cut to where the search would end without it."""
    present = Counter(search.best.operators)
    known = [bug for bug in request.known_bugs if Counter(bug) <= present][:MOST_KNOWN]
    kinds = _one_of_each(search)
    for op in _named_by_the_error(search, kinds, request.report.log):
        yield shapes.at_its_smallest(search, search.cut.apart([op]))
        yield search.cut.apart([op])
    kinds = kinds[:MOST_KINDS]
    for (target,) in (bug for bug in known if len(bug) == 1):
        uses, others = ([op for op in kinds if (op.target == target) == x] for x in (True, False))
        if uses and others and _is_sound(search, search.cut.apart(others)):
            yield search.cut.apart(uses)
    yield search.cut.apart(kinds) if kinds else None
    for operators in (bug for bug in known if len(bug) > 1):
        yield from _places_of(search, operators)


def _one_of_each(search: Search) -> list[Op]:
    """For each operator with each set of arguments and types, the use with the smallest tensors."""
    values = search.cut.flow[0]

    def kind_of(value: Any) -> Any:
        if isinstance(value, Ref):
            found = value.within(values)
            return (found.dtype, found.dim()) if isinstance(found, torch.Tensor) else "value"
        return min(value, 2) if isinstance(value, int) else value

    def elements(op: Op) -> int:
        return sum(x.numel() for x in (ref.within(values) for ref in op.refs) if torch.is_tensor(x))

    kinds: dict[str, Op] = {}
    for op in sorted(filter(search.cut.results_of, search.best.ops), key=elements):
        kinds.setdefault(repr((op.target, mapped((op.args, op.kwargs), kind_of))), op)
    # If there are too many, every operator gets its place before any gets a second.
    firsts = {op.target: op for op in reversed(kinds.values())}
    return sorted(kinds.values(), key=lambda op: firsts[op.target] is not op)


def _named_by_the_error(search: Search, ops: list[Op], log: str) -> list[Op]:
    failure = search.failure
    if failure.kind == "compute":
        return []
    text = " ".join([failure.message, failure.signature.cause, log[-2000:]]).lower()
    words = {*re.findall(r"[a-z0-9]+", text), *re.findall(r"\w+", text)}
    # As plain English, these stand in many a message.
    named = [op for op in ops if op.short_name.strip("_") in words - {"to", "t", "type", "all"}]
    return sorted(named, key=lambda op: -len(op.short_name))[:MOST_NAMED]


def _places_of(search: Search, operators: tuple[str, ...]) -> Iterator[Program | None]:
    """Only if the failure needs each of them. A model with two bugs must not follow a neighbour."""
    uses = [{op.name for op in search.best.ops if op.target == x} for x in dict.fromkeys(operators)]
    if all(_is_sound(search, search.cut.without(names)) for names in uses):
        places = (_connected(search, op, operators) for op in search.best.ops)
        found = list(islice(filter(None, places), MOST_PLACES))
        yield from map(search.cut.keep, found or [set().union(*uses)])


def _is_sound(search: Search, program: Program | None) -> bool:
    if program is None or search.subject.flow(program) is None:
        return False
    return not search.peek(program).shows


def _connected(search: Search, last: Op, operators: tuple[str, ...]) -> set[str] | None:
    """Operators with these targets that all feed `last`, directly or through one another."""
    wanted, found, pending = Counter(operators), set[str](), [last]
    for op in pending:
        if wanted[op.target] and op.name not in found and (found or op.target == operators[-1]):
            wanted[op.target] -= 1
            found.add(op.name)
            pending += [search.cut.ops[x.name] for x in op.refs if x.name in search.cut.ops]
    return found if len(found) == len(operators) else None


def _around_the_first_wrong_value(search: Search) -> Iterator[Program | None]:
    """Making every value an output can hide the bug. If it does not, it tells where it starts."""
    program = search.best
    every = tuple(ref for op in program.ops for ref in search.cut.results_of(op))
    answer = search.peek(replace(program, outputs=every))
    failure = answer.report.failure
    if answer.shows and failure and failure.output is not None:
        yield from around(search, every[failure.output].name)


def around(search: Search, name: str) -> Iterator[Program | None]:
    """The operator alone, then with ever more of those that feed it, nearest first."""
    nearest = [name]
    for current in nearest:
        feeders = (ref.name for ref in search.cut.ops[current].refs if ref.name in search.cut.ops)
        nearest += [feeder for feeder in dict.fromkeys(feeders) if feeder not in nearest]
    yield shapes.at_its_smallest(search, search.cut.keep([name]))
    for count in (1, *NEIGHBOURHOODS):
        yield search.cut.keep(nearest[:count])
    yield search.cut.keep(set(nearest))

"""Reduce a slowdown to the operators that carry it.

Any tiny graph may be slow by its ratio, for what a call costs. So a part is taken only if it keeps
a good share of the time that was lost, and tensors keep their sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import pairwise

from orchestrator.model.reports import Failure
from orchestrator.worker.programs.program import Op, Program
from orchestrator.worker.reduce.search import Search

ENOUGH, LEAST = 0.5, 0.3  # of the lost time: to be taken at once, and as the best on offer
NO_PARTS = "a baseline has no times of parts, so these operators are those that lose most to eager"


def narrow(search: Search, notes: list[str]) -> bool:
    """False if the graph is not slow."""
    _drop_groups(search, lambda op: op.target)
    _drop_groups(search, lambda op: op.name)
    if not search.confirm():
        return False
    search.minimal = True
    if search.failure.overruns[0].change.anchor:
        notes.append(NO_PARTS)
    return True


def _drop_groups(search: Search, group_of: Callable[[Op], str]) -> None:
    """Half of the groups, or else a quarter and so on, until not even one can go."""
    count = 2
    while len(groups := list(dict.fromkeys(map(group_of, search.best.ops)))) > 1:
        count = min(count, len(groups))
        cuts = [len(groups) * index // count for index in range(count + 1)]
        chunks = [groups[start:end] for start, end in pairwise(cuts)]
        names = ([op.name for op in search.best.ops if group_of(op) in x] for x in chunks[::-1])
        if _take_the_slowest(search, map(search.cut.without, names)):
            count = max(2, count - 1)
        elif count == len(groups):
            return
        else:
            count *= 2


def _take_the_slowest(search: Search, candidates: Iterable[Program | None]) -> bool:
    whole = _lost_seconds(search.failure)
    best, most = None, LEAST * whole
    for candidate in candidates:
        if candidate is None or search.subject.flow(candidate) is None:
            continue
        answer = search.peek(candidate)
        failure = answer.report.failure
        if answer.shows and failure and (lost := _lost_seconds(failure)) > most:
            best, most = candidate, lost
            if lost >= ENOUGH * whole:
                break
    return search.try_any([best])


def _lost_seconds(failure: Failure) -> float:
    change = failure.overruns[0].change
    return change.after - change.before * min(1, change.budget or 1)

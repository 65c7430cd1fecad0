"""Split tests among shards. Every shard works out the same split on its own."""

from __future__ import annotations

import heapq
import statistics
from collections.abc import Mapping, Sequence

from orchestrator.model.tests import Test
from orchestrator.results import earlier_results


def shard_of(
    tests: Sequence[Test], shard: tuple[int, int], durations: Mapping[str, float]
) -> list[Test]:
    """Shard I of N, counted from 1. The longest test goes first, to the least loaded shard."""
    index, count = shard
    known = [durations[test.id] for test in tests if durations.get(test.id)]
    usual = statistics.median(known) if known else 1.0
    # Optional tests come last, so that they cannot unbalance those that must run.
    order = sorted(tests, key=lambda t: (t.optional, -(durations.get(t.id) or usual), t.id))
    loads, mine = [(0.0, number) for number in range(1, count + 1)], set()
    for test in order:
        load, number = loads[0]
        heapq.heapreplace(loads, (load + (durations.get(test.id) or usual), number))
        if number == index:
            mine.add(test.id)
    return [test for test in tests if test.id in mine]


def durations_in(path: str | None) -> dict[str, float]:
    """Seconds by test id, reduction included, from a results file."""
    results = earlier_results(path)
    return {r.id: r.seconds + (r.reduction.seconds if r.reduction else 0) for r in results}

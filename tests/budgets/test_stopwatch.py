"""The stopwatch, on a clock that only the timed function moves."""

import itertools
import os
import statistics

import pytest
import torch

from orchestrator.worker.portable import stopwatch


@pytest.mark.parametrize("block", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("costs", [(1, 2), (2, 1), (1, 1, 4), (4, 1, 1), (1, 5, 1, 1)])
def test_a_cost_that_comes_every_few_calls_is_counted_in_full(monkeypatch, costs, block):
    spent, cycle = [0], itertools.cycle(costs)
    monkeypatch.setattr(stopwatch, "clock", lambda: spent[-1])
    passes = stopwatch.Passes(
        lambda: spent.append(spent[-1] + next(cycle)), torch.nn.Identity(), lambda: [()]
    )
    passes.has_state, passes.count = False, block
    passes.chance.seed(0)
    found = statistics.fmean(passes.block() for _ in range(2000))
    assert found == pytest.approx(statistics.fmean(costs), rel=0.03)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux pins a process")
def test_rounds_go_through_the_cores_that_the_process_may_use():
    allowed, used = os.sched_getaffinity(0), []
    for number in range(len(allowed) + 1):
        try:
            stopwatch.stay_on_core(number)
            used += os.sched_getaffinity(0)
        finally:
            os.sched_setaffinity(0, allowed)
    assert used == [*sorted(allowed), min(allowed)]

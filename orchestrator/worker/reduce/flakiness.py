"""Notice a failure that comes and goes, though it showed in both runs of its test."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from orchestrator.model.trials import Trial
from orchestrator.worker.reduce.probes import Prober

MORE_RUNS = 4
MOST_SHARE = 0.1  # of the budget, for all of them


def turns_out_intermittent(prober: Prober, write: Callable[[Path], Trial], seconds: float) -> bool:
    """`write` gives a case that has shown the bug, and takes about `seconds` to run."""
    request = prober.request
    is_dear = MORE_RUNS * seconds > MOST_SHARE * (request.seconds or 0)
    if prober.intermittent or is_dear or prober.signature.kind in ("timeout", "check"):
        return False
    # Luck can only have misled a search in which some candidate passed.
    if not prober.has_rejected:
        return False
    answers = prober.ask_all([(f"again {number}", write) for number in range(MORE_RUNS)])
    if is_missed := any(not (x.report.failure or x.report.skipped) for x in answers):
        prober.expect_misses()
    return is_missed

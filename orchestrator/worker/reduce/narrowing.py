"""Narrow a failed test to the part of it that each probe must run."""

from __future__ import annotations

from dataclasses import replace

from orchestrator.model.requests import Reduce
from orchestrator.model.trials import Job, Variation
from orchestrator.worker.portable.unseen import MOVED, MOVED_AND_SIGNED, RESIZED, SIGNED


def for_reduction(request: Reduce) -> Reduce:
    """From here on, a model whose constants were moved is the case as it is written."""
    failure, varied = request.report.failure, request.report.variation or Variation()
    assert failure
    run, variation = {
        SIGNED: (SIGNED, Variation(signed=varied.signed)),
        MOVED: (0, Variation(moved=varied.moved)),
        MOVED_AND_SIGNED: (SIGNED, Variation(varied.moved, varied.signed)),
        RESIZED: (RESIZED, Variation(resized=varied.resized)),
    }.get(failure.run, (failure.run, Variation()))
    trial = replace(
        request.trial,
        job=Job.PROBE_LOSS if failure.is_of_evaluation else Job.PROBE,
        varied_runs=False,
        variation=replace(variation, rebuilt=varied.rebuilt),
        precision=request.report.precision,
        is_unsteady=failure.rounds is not None,
        trivial_reference=True,
    )
    report = replace(request.report, failure=replace(failure, run=run))
    return replace(request, trial=trial, report=report)

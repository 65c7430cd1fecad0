"""The reduction of a kernel that fails as it is. Only its input is cut down."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from orchestrator.model.kernel_inputs import KernelInput
from orchestrator.worker.judge.kernels.examining import with_sizes
from orchestrator.worker.reduce.kernel_conditions import condition_of
from orchestrator.worker.reduce.kernel_search import (
    InputProber,
    KernelSearch,
    shrink_input,
    write_values,
)
from orchestrator.worker.reduce.probes import OutOfTime
from orchestrator.worker.reduce.progress import Progress

KERNEL = "ModelNew"


def shrunk(search: KernelSearch, after_example: bool = False) -> str:
    """Returns what matters for the bug. That is empty if the time ran out, or it did not show."""
    condition = ""
    with suppress(OutOfTime):
        shrink_input(search)
        if search.confirmed:
            condition, best = condition_of(search), search.best
            if after_example and not (best.before or best.earlier):
                search.take(replace(best, before=KernelInput(garbage_inputs=False)))
            # Values that are written out fit one shape, so they come last.
            write_values(search)
    return condition


def reduce_kernel(progress: Progress, kernel: Any) -> None:
    """`kernel` is what the subject's `kernel()` gave."""
    inputs, failure = progress.request.report.kernel_inputs, progress.record.failure
    assert inputs
    # A failure of the case as it is written already has its script.
    if failure.run < 0:
        progress.publish(partial(kernel.write_reproducer, inputs[0]), failure)
    if not progress.record.searched:
        return
    prober = InputProber(kernel.probe, failure, lambda: time.monotonic() < progress.deadline)
    search = KernelSearch(prober, kernel.arguments, with_sizes(kernel.check, inputs), failure)
    condition = shrunk(search)
    progress.prober.count = len(prober.answers)
    if not search.confirmed:
        progress.notes.append("not reduced: one call on its own was not seen to show the bug")
        progress.update(finished=True)
        return
    progress.publish(
        partial(kernel.write_reproducer, search.best),
        search.failure,
        ops_before=1,
        operators=(KERNEL,),
        input_elements=sum(kernel.arguments.elements(search.best)),
        condition=condition,
        minimal=search.minimal,
        finished=bool(condition),
        graph=(),
        notes=(f"the kernel is wrong {condition}",) if condition else (),
    )

"""Ask the compiler where a reduction should start. It looks in a fork, so no verdict is swayed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch

from orchestrator.model.reports import Lead, Report
from orchestrator.model.trials import Trial
from orchestrator.worker import devices
from orchestrator.worker.compilers.base import Compiler
from orchestrator.worker.judge.observe import Observer
from orchestrator.worker.judge.reference import Reference
from orchestrator.worker.processes.children import result_of

MOST_SHARE = 0.05  # of a test's time limit


def of_wrong_value(
    compiler: Compiler, observer: Observer, eager: Reference, trial: Trial, report: Report
) -> None:
    def again() -> None:
        for _, call in eager.calls():
            observer.observe(call)

    if compiler.locates:
        _note_leads(partial(compiler.locate_wrong_value, again), trial, report)


def of_error(compiler: Compiler, error: Exception, trial: Trial, report: Report) -> None:
    if compiler.locates:
        _note_leads(partial(compiler.locate_error, error), trial, report)


def _note_leads(find: Callable[[], list[Lead]], trial: Trial, report: Report) -> None:
    may_fork = torch.get_num_threads() == 1 and not devices.cuda_is_initialised()
    if may_fork and not report.leads:
        report.leads = result_of(find, MOST_SHARE * trial.timeout, None)[0] or []

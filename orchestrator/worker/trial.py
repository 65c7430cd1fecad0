"""Run one trial in this process, and leave its report in the journal."""

from __future__ import annotations

import os
import pdb
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from orchestrator import diagnostics
from orchestrator.model.reports import Report
from orchestrator.model.requests import WRITTEN, RunTrial
from orchestrator.model.trials import Job, Trial
from orchestrator.worker import device_failures, devices
from orchestrator.worker.accuracy.limits import refuse_unchecked
from orchestrator.worker.failures import CannotRun, Failed, failure_from
from orchestrator.worker.formats import format_of
from orchestrator.worker.journal import Journal
from orchestrator.worker.measuring import race
from orchestrator.worker.processes import heap
from orchestrator.worker.processes.interpreters import start_afresh
from orchestrator.worker.watching import reads


def run_request(request: RunTrial, journal: Journal) -> Report:
    if request.trial.race:
        return run_probe(request.trial, journal)
    reads.watch(journal.folder)
    collecting = diagnostics.collect_when(
        diagnostics.condition_from_toml(request.diagnostics),
        collector=lambda folder: None,
        folder=journal.folder / WRITTEN,
        lazy=not request.expect_failure,
    )
    return _reported(request, journal, collecting)


def run_probe(trial: Trial, journal: Journal) -> Report:
    return _reported(probe_request(trial, journal.folder), journal, nullcontext())


def probe_request(trial: Trial, folder: Path) -> RunTrial:
    return RunTrial(trial, str(folder), diagnostics="never")


def _reported(
    request: RunTrial, journal: Journal, collecting: AbstractContextManager[Any]
) -> Report:
    report, collection, pid = journal.report, None, os.getpid()
    device_failures.begin_judging()
    try:
        with collecting as collection:
            _examine(request.trial, journal)
    except Failed as failed:
        if journal.debug and failed.__cause__ is None:
            pdb.post_mortem(failed.__traceback__)
        run, call = journal.position
        report.failure = replace(failed.failure, run=run, call=call)
    except CannotRun as reason:
        report.skipped = str(reason)
    except Exception as error:
        report.failure = failure_from(error, "infrastructure", journal.stage)
    failure = report.failure
    # The case says .cuda() itself, and this process was warmed up as if there were no GPU.
    if failure and devices.missed_gpu(failure.message, failure.traceback) and os.getpid() == pid:
        start_afresh(request)
    device_failures.settle(report)
    if collection:
        report.callers = sorted(collection.callers)
    # A process that the case forked, and that came back here, has no say.
    if os.getpid() == pid:
        journal.close()
    return report


def _examine(trial: Trial, journal: Journal) -> None:
    if not trial.race:
        return _judge(trial, journal)
    try:
        return race.run(trial, journal)
    finally:
        # Its contestants tell of no parts. This comes last, since they fork from this process.
        if trial.backend.traced:
            _judge(trial, journal)


def _judge(trial: Trial, journal: Journal) -> None:
    devices.open_device(trial.backend)
    if trial.job is Job.CONFIRM_VALUES:
        heap.fill_unused_memory()
    torch.set_num_threads(trial.backend.threads)
    format_of(trial).examine(trial, journal)
    refuse_unchecked(trial, journal.report)

"""The whole judge as one call in the caller's own process, with no server and no case file."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

from orchestrator.model.kernel_inputs import KernelInput
from orchestrator.model.reports import Report
from orchestrator.model.trials import Trial
from orchestrator.worker import device_failures, devices
from orchestrator.worker.accuracy.limits import refuse_unchecked
from orchestrator.worker.failures import CannotRun, Failed
from orchestrator.worker.formats.pytorch import examine
from orchestrator.worker.journal import Journal
from orchestrator.worker.portable.case import Case


class OwnJournal(Journal):
    """Nobody outlives a crash here to read a file, so a kernel's many inputs get none."""

    def note_kernel_inputs(self, inputs: tuple[KernelInput, ...]) -> None:
        self.report.kernel_inputs = inputs


def judge(case: Case, trial: Trial) -> Report:
    """It seeds the random streams, and sets its compiler up as a worker would."""
    with tempfile.TemporaryDirectory(prefix="regress-") as folder:
        journal = OwnJournal(Path(folder))
        device_failures.begin_judging()
        try:
            devices.open_device(trial.backend)
            examine(trial, journal, case)
            refuse_unchecked(trial, journal.report)
        except Failed as failed:
            run, call = journal.position
            journal.report.failure = replace(failed.failure, run=run, call=call)
        except CannotRun as reason:
            journal.report.skipped = str(reason)
    device_failures.settle(journal.report)
    return journal.report

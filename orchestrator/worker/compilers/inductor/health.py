"""The compile health of a case: of its own calls and the unseen input, but of no varied run."""

from __future__ import annotations

import os
from dataclasses import replace

from orchestrator.model import health_checks
from orchestrator.model.health import merged
from orchestrator.model.trials import Backend
from orchestrator.worker.compilers.checks import only_the_broken_check
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.failures import Failed
from orchestrator.worker.health.recorder import HealthRecorder
from orchestrator.worker.journal import Journal
from orchestrator.worker.literals import call

UNFINISHED = "the test ended before all its calls were made"


class CaseHealth:
    def __init__(self, is_on: bool = True) -> None:
        self.is_on, self.root = is_on, os.getcwd()
        self.listening: HealthRecorder | None = None
        self.recorders: list[HealthRecorder] = []
        self.broken_at: tuple[int, int] | None = None  # the run and call that passed a limit

    def for_next_compile(self) -> CaseHealth:
        """The judge compiles a model with state anew for each run, which is no recompile."""
        if self.is_on:
            self.recorders.append(HealthRecorder(self.root))
        return self

    def before_call(self) -> None:
        if self.is_on:
            self.listening = self.recorders[-1]
            self.listening.start()

    def after_call(self, backend: Backend, journal: Journal) -> None:
        if not self.listening:
            return
        self.listening.stop()
        self.listening = None
        found = merged([recorder.health() for recorder in self.recorders])
        journal.report.health = replace(found, gap=found.gap or UNFINISHED)
        if self.broken_at is None and health_checks.broken_limit(found, backend):
            self.broken_at = journal.position

    def conclude(self, backend: Backend, journal: Journal) -> None:
        self.is_on = False
        journal.report.health = merged([recorder.health() for recorder in self.recorders])
        self.hold_to_limits(backend, journal)

    def hold_to_limits(self, backend: Backend, journal: Journal) -> None:
        found = journal.report.health
        if failure := found and health_checks.broken_limit(found, backend):
            journal.position = self.broken_at or journal.position
            raise Failed(failure)


def write_limit(script: Script, backend: Backend) -> None:
    """The limit that the script's failure broke, if it is one of these."""
    if script.is_live:
        return
    for _, key, most in health_checks.limits_of(
        only_the_broken_check(backend, script.failure.signature)
    ):
        script.use_portable("compile_watcher", "CompileWatcher")
        script.add("global watcher", "watcher = CompileWatcher()", "watcher.start()")
        script.after_calls.append(call("watcher.assert_limits", **{key: most}))

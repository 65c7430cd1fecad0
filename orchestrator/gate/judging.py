"""Run a test for the first time, and again until it is known whether its failure is real."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from orchestrator.budgets.measuring import Measuring
from orchestrator.machines.executor import Executor
from orchestrator.model.built_in import BUILT_IN
from orchestrator.model.evidence import Attempt, Evidence
from orchestrator.model.reports import Report
from orchestrator.model.requests import BUILDS
from orchestrator.model.tests import Test, trial_digest
from orchestrator.model.trials import Job
from orchestrator.spec.pipeline import Pipeline

SecondRun = Callable[[Attempt], Attempt]
ONLY_WHEN_WATCHED = (
    "it failed while its system calls were watched for the cache, and passed twice without: {}"
)


class Judge:
    def __init__(
        self,
        pipeline: Pipeline,
        executor: Executor,
        width: Callable[[str], int],
        only_reduces: bool,
    ) -> None:
        self.only_reduces, self.builds = only_reduces, str(executor.scratch / BUILDS)
        self.measuring, self.width = Measuring(pipeline, executor.attempt), width
        # A test and its planted bugs share one run without them.
        self.clean: dict[str, Report | None] = {}
        self.clean_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def expect(self, tests: Iterable[Test]) -> None:
        self.clean = {_clean_key(test): None for test in tests if test.injection}

    def remember(self, test: Test, evidence: Evidence) -> None:
        """Of a result from the cache, which serves as the clean run too."""
        if self.clean and (key := _clean_key(test)) in self.clean:
            self.clean[key] = evidence.attempts[0].report

    def first_run(self, test: Test, for_cache: bool, again: SecondRun) -> Evidence:
        if test.injection:
            return self._with_planted_bug(test)
        key = _clean_key(test) if self.clean else ""
        with self.clean_locks[key] if key in self.clean else threading.Lock():
            test = replace(test, trial=test.trial.on_cores(self.width(test.backend)))
            evidence = (
                self._watched(test, again) if for_cache else Evidence([self._run(test, Job.JUDGE)])
            )
            self.remember(test, evidence)
        return evidence

    def second_run(self, test: Test, first: Attempt) -> Attempt:
        is_wrong = first.failure and first.failure.kind == "compute"
        return self._run(test, Job.CONFIRM_VALUES if is_wrong else Job.CONFIRM)

    def _watched(self, test: Test, again: SecondRun) -> Evidence:
        """Watching pauses system calls, so what goes wrong under it may be the watcher's doing."""
        first = self._run(test, Job.JUDGE_FOR_CACHE)
        if first.report.disturbed:
            return self._in_place_of(first, self._run(test, Job.JUDGE))
        if first.failure is None or first.failure.overruns or first.failure.is_of_health:
            return Evidence([first])
        second = again(first)
        if second.failure:
            is_same = second.failure.signature == first.failure.signature
            return Evidence([first, second]) if is_same else self._in_place_of(first, second)
        # It comes and goes, or it needs the watcher. One more run of each kind tells which.
        if (third := self.second_run(test, first)).failure:
            return Evidence([third, second])
        if first.failure.kind != "timeout" and not self._run(test, Job.JUDGE_FOR_CACHE).failure:
            return Evidence([first, second])
        second.report.caveats.append(ONLY_WHEN_WATCHED.format(first.failure.message[:200]))
        return self._in_place_of(first, second)

    def _in_place_of(self, watched: Attempt, unwatched: Attempt) -> Evidence:
        unwatched.report.unwatched.append("it runs otherwise while its system calls are watched")
        unwatched.report.reads += watched.report.reads  # a zip needs the code among them
        return Evidence([unwatched])

    def _with_planted_bug(self, test: Test) -> Evidence:
        key = _clean_key(test)
        with self.clean_locks[key]:
            clean = self.clean[key] or self._run(test.without_injection(), Job.JUDGE).report
            self.clean[key] = clean
        if clean.failure or clean.skipped:
            return Evidence(clean=clean)
        if test.trial.fault and test.trial.fault.fault == "hang":
            # The clean run tells how long is too long, so a planted hang need not cost minutes.
            test = test.with_trial(
                timeout=round(min(test.trial.timeout, 10 + 5 * clean.seconds), 1)
            )
        attempt = self._run(test, Job.CONFIRM)
        return Evidence([replace(attempt, shown_by=attempt.shown_by or test.trial)], clean=clean)

    def _run(self, test: Test, job: Job) -> Attempt:
        test, backend = test.with_trial(job=job), test.trial.backend
        # A script will bear a failure out, so only a pass needs the compiler's own builds.
        if (
            self.only_reduces
            and backend.compiler in BUILT_IN
            and BUILT_IN[backend.compiler].joins_builds
        ):
            cheap = replace(test, trial=test.trial.on_cores(backend.cores, self.builds))
            if (attempt := cheap.attempt(self.measuring.attempt)).failure:
                return attempt
        return test.attempt(self.measuring.attempt)


def _clean_key(test: Test) -> str:
    trial = test.without_injection().trial.on_cores(1)
    return f"{test.environment} {trial_digest(trial)}"

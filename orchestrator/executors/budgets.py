"""An executor that holds each test to its budgets, and races it if a key asks for a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from orchestrator.executors.executor import Attempt, Executor, Finding, ReductionOrder, Wrapper
from orchestrator.planning.budgets import (
    anchors_in,
    contests_of,
    planted_contest,
    rival_of,
    stated_keys,
)
from orchestrator.planning.plan import Test
from orchestrator.shared import overruns
from orchestrator.shared.measures import Contest, Measure
from orchestrator.shared.overruns import FIGURES, TIMES, unchecked
from orchestrator.shared.protocol import Race, Report, Rival, Trial
from orchestrator.spec.pipeline import Pipeline

MEASURABLE = ("python", "exported", "source")
PLANTED_SLOWDOWN = 1.5
RACE_TIMEOUTS = 12  # its least rounds, each with a compile for every side


class Budgeting(Wrapper):
    """`baseline` has the measures of each test of an earlier run."""

    def __init__(
        self, executor: Executor, pipeline: Pipeline, baseline: Mapping[str, Mapping[str, Measure]]
    ) -> None:
        super().__init__(executor)
        self.pipeline, self.baseline = pipeline, baseline
        self.overrun: dict[str, Trial] = {}  # by test id, the trial that shows it

    def anchored(self, test: Test) -> Test:
        """With the baseline's figures in its trial, and so in its key in the cache."""
        anchors = anchors_in(
            self.baseline.get(test.id.removesuffix(f"+{test.injection}"), {}), test
        )
        return replace(test, trial=replace(test.trial, anchors=anchors)) if anchors else test

    def rival_of(self, test: Test) -> Test | None:
        return rival_of(self.pipeline, test)

    def attempt(self, test: Test, expect_failure: bool = False) -> Attempt:
        if test.trial.fault:
            return self._injected(test, expect_failure)
        keys, test = stated_keys(test), _with(test, measured=True)
        if not keys:
            return self.executor.attempt(test, expect_failure)
        if test.trial.case.format not in MEASURABLE:
            attempt = self.executor.attempt(test, expect_failure)
            return _excused(attempt, keys, "only a PyTorch case can be measured")
        if (rival := self.rival_of(test)) and keys.keys() & FIGURES:
            theirs = self.executor.attempt(_with(rival, measured=True), False).report.measures
            test = _with(test, anchors={x: theirs[x] for x in FIGURES if x in theirs})
        attempt = self.executor.attempt(test, expect_failure)
        report = attempt.report
        if report.skipped or (report.failure and not report.failure.overruns):
            return _excused(attempt, keys, "the test did not pass")
        self.overrun[test.id] = test.trial
        if contests := contests_of(test, rival):
            attempt = self._raced(test, attempt, contests, rival)
        _say_what_is_open(test, attempt.report, rival)
        return attempt

    def reduce(self, test: Test, order: ReductionOrder, width: Callable[[], int]) -> Finding:
        failure = order.report.failure
        if not (failure and failure.overruns):
            return self.executor.reduce(test, order, width)
        trial = self.overrun.get(test.id, replace(test.trial, measured=True))
        if failure.overruns[0].change.name not in TIMES:
            return self.executor.reduce(
                replace(test, trial=replace(trial, race=None)), order, width
            )
        assert trial.race
        broken = tuple(x for x in trial.race.contests if x.key == failure.signature.cause)
        rival = trial.race.rival if broken[0].has_rival else None
        race = replace(trial.race, contests=broken, rival=rival, is_probe=True)
        trial = replace(trial, race=race, memory=None)
        return self.executor.reduce(replace(test, trial=trial), order, lambda: 1)

    def _injected(self, test: Test, expect_failure: bool = False) -> Attempt:
        """A planted slowdown is raced against the same backend without it."""
        attempt, fault = self.executor.attempt(test, expect_failure), test.trial.fault
        report = attempt.report
        if not fault or fault.fault != "slowdown" or report.failure or not report.planted:
            return attempt
        contest = planted_contest(test)
        first = Race((replace(contest, recorded_only=True),), test.trial.timeout, report.gradients)
        sized = self._run(test, replace(first, is_probe=True))
        if "latency" not in sized.measures:
            notes = [*report.notes, unchecked(contest.key, sized.skipped or "it was not timed")]
            return replace(attempt, report=replace(report, failure=sized.failure, notes=notes))
        delay = (PLANTED_SLOWDOWN - 1) * sized.measures["latency"].value / report.planted
        test = _with(test, fault=replace(fault, delay=delay))
        return self._raced(test, attempt, (contest,), test)

    def _raced(
        self, test: Test, attempt: Attempt, contests: tuple[Contest, ...], other: Test | None
    ) -> Attempt:
        report, rival = attempt.report, None
        if other and any(contest.has_rival for contest in contests):
            rival = Rival(
                other.backend, other.environment, other.trial.backend, other.trial.autocast
            )
        race = Race(contests, test.trial.timeout, report.gradients, rival)
        self.overrun[test.id] = replace(test.trial, race=race)
        timed = self._run(test, race)
        failures = [x for x in (timed.failure, report.failure) if x]
        broken = overruns.failure_of([x for failure in failures for x in failure.overruns])
        report = replace(
            report,
            failure=broken or timed.failure,
            measures=report.measures | timed.measures,
            changes=[*report.changes, *timed.changes],
            notes=list(dict.fromkeys([*report.notes, *timed.notes])),
            seconds=report.seconds + timed.seconds,
            log=timed.log if timed.failure and not broken else report.log,
        )
        return Attempt(report, attempt.folder)

    def _run(self, test: Test, race: Race) -> Report:
        # The test has kept its limits. These processes are several, and each has its own patience.
        racing = _with(test, race=race, timeout=RACE_TIMEOUTS * race.patience, memory=None)
        return self.executor.attempt(racing, False).report


def _with(test: Test, **changes: object) -> Test:
    return replace(test, trial=replace(test.trial, **changes))  # type: ignore[arg-type]


def _excused(attempt: Attempt, keys: Mapping[str, str], reason: str) -> Attempt:
    attempt.report.notes += [unchecked(key, reason) for key in keys.values()]
    return attempt


def _say_what_is_open(test: Test, report: Report, rival: Test | None) -> None:
    said = {note.partition(" ")[0] for note in overruns.left_open(report.notes)}
    checked = {change.name for change in report.changes if change.anchor or rival}
    for name, key in stated_keys(test).items():
        if name in checked or key in said or key == overruns.MIN_SPEEDUP:
            continue
        if name not in report.measures:
            reason = "this backend gives no such figure"
        elif rival:
            reason = f"{rival.backend} gives no such figure for this test"
        else:
            reason = "no baseline has this figure for this test"
            report.awaiting[name] = getattr(test.trial.budgets, name)
        report.notes.append(unchecked(key, reason))

"""Run a test, hold its figures to its budgets, and race it if a key asks for a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from orchestrator.budgets.health import refuse_unchecked_health
from orchestrator.budgets.keys import contests_of, planted_contest, rival_of, stated_keys
from orchestrator.model import overruns
from orchestrator.model.evidence import Attempt
from orchestrator.model.measures import Contest
from orchestrator.model.overruns import FIGURES, TIMES
from orchestrator.model.reports import Report
from orchestrator.model.tests import Test
from orchestrator.model.trials import Race, Rival, Trial
from orchestrator.spec.pipeline import Pipeline

PLANTED_SLOWDOWN = 1.5
RACE_TIMEOUTS = 12  # its least rounds, each with a compile for every side


@dataclass
class Measuring:
    pipeline: Pipeline
    run: Callable[[Test], Attempt]

    def attempt(self, test: Test) -> Attempt:
        if test.trial.fault:
            return self._with_planted_bug(test)
        attempt = self._measured(test)
        refuse_unchecked_health(test, attempt.report)
        return attempt

    def _measured(self, test: Test) -> Attempt:
        if not (keys := stated_keys(test)):
            return self.run(test)
        if (rival := rival_of(self.pipeline, test)) and keys.keys() & FIGURES:
            theirs = self.run(rival).report.measures
            test = test.with_trial(anchors={x: theirs[x] for x in FIGURES if x in theirs})
        attempt = replace(self.run(test), shown_by=test.trial)
        if attempt.report.skipped:
            return attempt
        if attempt.failure and not attempt.failure.overruns:
            attempt.report.caveats.append("its budgets were not checked, since the test failed")
            return attempt
        if contests := contests_of(test, rival):
            attempt = self._raced(test, attempt, contests, rival)
        _account_for_unchecked(test, attempt.report, rival)
        return attempt

    def _with_planted_bug(self, test: Test) -> Attempt:
        """A planted slowdown is sized by a first timing, and raced against the same backend."""
        attempt, fault = self.run(test), test.trial.fault
        report = attempt.report
        if not fault or fault.fault != "slowdown" or report.failure or not report.planted:
            return attempt
        contest = planted_contest(test)
        first = Race((replace(contest, recorded_only=True),), test.trial.timeout, report.gradients)
        sized = self._timed(test, replace(first, is_probe=True))
        if "latency" not in sized.measures:
            report.failure = sized.failure or overruns.unchecked(
                contest.key, sized.skipped or "it was not timed"
            )
            return attempt
        delay = (PLANTED_SLOWDOWN - 1) * sized.measures["latency"].value / report.planted
        test = test.with_trial(fault=replace(fault, delay=delay))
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
        timed = self._timed(test, race)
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
        return Attempt(report, attempt.folder, shown_by=_for_reduction(test.trial, race, report))

    def _timed(self, test: Test, race: Race) -> Report:
        # The test has kept its limits. These processes are several, and each has its own patience.
        racing = test.with_trial(race=race, timeout=RACE_TIMEOUTS * race.patience, memory=None)
        return self.run(racing).report


def _for_reduction(trial: Trial, race: Race, report: Report) -> Trial:
    """Probes of a slowdown race for the one time that broke its budget."""
    failure = report.failure
    if not (failure and failure.overruns and failure.overruns[0].change.name in TIMES):
        return trial
    broken = tuple(x for x in race.contests if x.key == failure.signature.cause)
    rival = race.rival if broken[0].has_rival else None
    race = replace(race, contests=broken, rival=rival, is_probe=True)
    return replace(trial, race=race, memory=None)


def _account_for_unchecked(test: Test, report: Report, rival: Test | None) -> None:
    """Only a baseline may be missing: the first run has none, and a merge may bring one."""
    checked = {change.name for change in report.changes if change.anchor or rival}
    for name, key in stated_keys(test).items():
        if name in checked or key == overruns.MIN_SPEEDUP:
            continue
        if name in report.measures and not rival:
            report.awaiting[name] = getattr(test.trial.budgets, name)
        elif report.failure is None:
            lacking = rival.backend if rival and name in report.measures else "this backend"
            report.failure = overruns.unchecked(key, f"{lacking} gives no such figure for the test")

"""Work out a test's outcome from what happened to it. Nothing here is ever cached."""

from __future__ import annotations

from dataclasses import dataclass

from orchestrator import migrations
from orchestrator.environments.facts import Environment
from orchestrator.gate.verdicts import injections
from orchestrator.gate.verdicts.baseline import Baseline
from orchestrator.gate.verdicts.facts import facts_of, failure_of, result_of
from orchestrator.gate.verdicts.rules import HUNTED, Classified, Rules, as_fixed, covers, expects
from orchestrator.model.bug_ids import bug_id, uncut_identity
from orchestrator.model.evidence import Evidence
from orchestrator.model.reports import ERRORS
from orchestrator.model.tests import Test
from orchestrator.results import Result, is_red
from orchestrator.spec import tables

UNSETTLED = ("failed", "flaky")


@dataclass(frozen=True)
class Verdict:
    result: Result
    rerun: bool = False  # it may be flaky
    reduce: bool = False


class Referee:
    """The pipeline's rules have their say first, and then the baseline."""

    def __init__(self, file: tables.PipelineFile, baseline: Baseline | None, reduce: bool) -> None:
        self.file, self.baseline, self.reducing = file, baseline, reduce
        self.rules = Rules(file)

    def decide(self, test: Test, environment: Environment, evidence: Evidence) -> Verdict:
        if test.injection:
            injection = self.file.injections[test.injection]
            result = injections.decide(test, injection, evidence, self.reducing)
            return Verdict(self._final(result), reduce=result.outcome == "not_run")
        entries = self.rules.known_failures(test, environment)
        if evidence.failure:
            return self._of_failure(test, evidence, entries)
        return Verdict(self._of_pass(facts_of(test, evidence), entries))

    def broken(self, test: Test, text: str) -> Result:
        message, _, log = text.partition("\n")
        facts = {"kind": "infrastructure", "message": message, "log": log or None}
        return self._final(result_of(test, outcome="error", **facts))

    def not_run(self, test: Test) -> Result:
        return self._final(result_of(test, outcome="not_run", reason="the run was cut short"))

    def _of_pass(self, result: Result, entries: list[tables.KnownFailure]) -> Result:
        expected = [entry for entry in entries if expects(entry, result.id)]
        if result.awaiting:
            # The known failure may be the very budget that had no baseline. A merge can tell.
            budgets = [entry for entry in expected if entry.kind in (None, "check")]
            result = result.but(awaiting_entry=next(iter(budgets), None))
            expected = [entry for entry in expected if entry not in budgets]
        if result.outcome == "skipped" or not expected:
            return self._final(result)
        is_strict = any(entry.strict for entry in expected)
        return self._final(as_fixed(result, expected[0]), excused=not is_strict)

    def _of_failure(
        self, test: Test, evidence: Evidence, entries: list[tables.KnownFailure]
    ) -> Verdict:
        first, found = evidence.attempts[0], self.rules.classify(test, evidence.attempts[0])
        result = facts_of(test, evidence).but(kind=found.kind, error_kind=found.name)
        ids = migrations.earlier_ids(test, evidence)
        if evidence.finding and first.failure:  # a run with less time may not have cut it
            ids.add(bug_id(uncut_identity(test.id, first.failure.signature), None))
        entry = next((x for x in entries if covers(x, result, first, ids)), None)
        result = _with_outcome(result, evidence, found, entry, entries)
        # The baseline has no say in this, so that a merge can come to the same outcome.
        rerun = _needs_second_run(result, evidence, found, entry)
        result = self._final(result, excused=found.action == "retry")
        is_asked = self.file.reduction.known or bool(entry and entry.reduce)
        wants = result.outcome in UNSETTLED or (result.outcome == "known" and is_asked)
        if evidence.failure and evidence.failure.is_of_health:
            # Its line is known already. Only an entry that cites an id needs the reduction.
            wants &= is_asked or test.suite == HUNTED or any(x.bug or x.cause for x in entries)
        has_bug = evidence.failure is not None and not evidence.failure.is_undecided
        return Verdict(result, rerun, reduce=self.reducing and found.reduce and wants and has_bug)

    def _final(self, result: Result, excused: bool = False) -> Result:
        counts = self.file.environments[result.environment].blocking
        result = result.but(blocking=counts and is_red(result.outcome, excused))
        return self.baseline.applied_to(result, counts) if self.baseline else result


def _with_outcome(
    result: Result,
    evidence: Evidence,
    found: Classified,
    entry: tables.KnownFailure | None,
    entries: list[tables.KnownFailure],
) -> Result:
    last = evidence.attempts[-1]
    if last.failure and last.failure.kind in ERRORS:
        return result.but(outcome="error", **failure_of(last.report))
    if found.kind in ERRORS or (evidence.failure and evidence.failure.kind in ERRORS):
        return result.but(outcome="error")
    if entry:
        return result.but(outcome="known", reason=entry.reason or None)
    if found.action == "skip":
        return result.but(outcome="skipped", reason=f"the error kind {found.name} says skip")
    if not last.failure:
        return result.but(outcome="flaky", reason="failed, then passed when run again")
    if any(x.strict and expects(x, result.id) for x in entries):
        return result.but(reason="a known failure, but not in this way")
    return result


def _needs_second_run(
    result: Result, evidence: Evidence, found: Classified, entry: tables.KnownFailure | None
) -> bool:
    failure = evidence.failure
    if failure is None or len(evidence.attempts) > 1:
        return False
    # A timeout is dear. A budget has no luck in it, or has had its repeats.
    is_settled = found.kind == "timeout" or failure.is_of_budgets or failure.is_of_health
    if is_settled and found.action != "retry":
        return False
    if result.outcome != "known":
        return result.outcome in UNSETTLED
    # Only a second run tells what is steady in a wrong result, unless that is on record.
    record = entry.fingerprints.get(result.id) if entry else None
    return found.kind == "compute" and (record is None or record.varies)

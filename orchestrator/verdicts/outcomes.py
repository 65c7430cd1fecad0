"""Work out a test's outcome from what happened to it. Nothing here is ever cached."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator.cache.store import Evidence
from orchestrator.environments.facts import Environment
from orchestrator.executors.executor import Attempt, Finding
from orchestrator.executors.findings import bug_id
from orchestrator.planning.plan import Test
from orchestrator.results import Outcome, Reduction, Result, digest, is_red
from orchestrator.shared import overruns
from orchestrator.shared.excerpt import excerpt
from orchestrator.shared.fingerprint import Fingerprint
from orchestrator.shared.operator_names import is_operator
from orchestrator.shared.protocol import FaultName, Kind, Report
from orchestrator.spec import tables
from orchestrator.verdicts import baseline, budgets
from orchestrator.verdicts.rules import Classified, Rules, describes, expects, explains, mentions

ERRORS = ("parse", "infrastructure")
EXPECTED_KIND: dict[FaultName, Kind] = {
    "compile_error": "compile",
    "runtime_error": "run",
    "accuracy": "compute",
    "crash": "crash",
    "hang": "timeout",
    "slowdown": "check",
}
LOG_CHARACTERS, ERROR_CHARACTERS = 2000, 8000
MOST_STATISTICS = 16

Fields = dict[str, Any]


@dataclass(frozen=True)
class Verdict:
    result: Result
    rerun: bool = False  # it may be flaky
    reduce: bool = False


class Referee:
    def __init__(self, file: tables.PipelineFile, before: Mapping[str, Result], reduce: bool):
        self.file, self.before, self.reducing = file, before, reduce
        self.rules = Rules(file)

    def decide(self, test: Test, environment: Environment, evidence: Evidence) -> Verdict:
        reports = [attempt.report for attempt in evidence.attempts]
        fields = _facts(evidence)
        entries = self.rules.known_failures(test, environment)
        expected = [entry for entry in entries if expects(entry, test.id)]
        if not reports[0].failure:
            return Verdict(self._result(test, fields | _without_failure(reports[0], expected)))
        first = evidence.attempts[0]
        found = self.rules.classify(test, first)
        bugs: set[str | None] = {None}
        if finding := evidence.finding:
            # A pipeline may pin the id from a release that could not reduce this failure, or
            # tell it from another by its constants.
            released = finding.record.identity, finding.record.unreduced_identity
            bugs |= {finding.bug, *(bug_id(identity, test) for identity in released)}
        matching = (x for x in entries if describes(x, found, first) and x.bug in bugs)
        failed = self._plain(test, fields | {"outcome": "failed"})
        explaining = (x for x in matching if explains(x, failed))
        entry = next((x for x in explaining if _is_on_record(x, test, first)), None)
        fields |= {"kind": found.kind, "error_kind": found.name, "fingerprint": _steady(evidence)}
        fields |= _with_failure(reports, found, entry, expected)
        record = entry.fingerprints.get(test.id) if entry else None
        if fields["outcome"] in ("failed", "flaky") and self._in_baseline(test, fields, evidence):
            fields |= _says("known", baseline.AS_BEFORE)
            if record := self.before[test.id].fingerprint:
                # This result may be the next baseline, and stray memory may agree twice.
                fields["fingerprint"] = fields["fingerprint"].varying_as(record)
        result = self._result(test, fields)
        unsettled = result.outcome in ("failed", "flaky")
        is_known = result.outcome == "known"
        asked = is_known and (self.file.reduction.known or (entry and entry.reduce))
        # Only a second run tells what is steady in a wrong result, unless that is on record.
        is_steady = found.kind != "compute" or (record is not None and not record.varies)
        # A budget has no luck in it, or has had its repeats.
        is_final = found.kind == "timeout" or bool(reports[0].failure.overruns)
        worth_rerun = not is_final or found.action == "retry"
        return Verdict(
            result,
            rerun=worth_rerun and len(reports) == 1 and (unsettled or (is_known and not is_steady)),
            reduce=self.reducing and found.reduce and bool(unsettled or asked),
        )

    def decide_injection(self, test: Test, clean: Report, evidence: Evidence) -> Verdict:
        """No error kind, known failure or baseline has a say here."""
        if clean.skipped:
            return Verdict(self._result(test, {"outcome": "skipped", "reason": clean.skipped}))
        if clean.failure:
            outcome = "error" if clean.failure.kind in ERRORS else "failed"
            reason = "the test fails without the injection, so it proves nothing"
            return Verdict(self._result(test, _failure(clean) | _says(outcome, reason)))
        report, fields = evidence.attempts[0].report, _facts(evidence)
        injection = self.file.injections[test.injection or ""]
        if report.failure and report.failure.kind in ERRORS:
            return Verdict(self._result(test, fields | {"outcome": "error"}))
        missed = _missed(injection, evidence.attempts[0])
        if not missed and self.reducing and evidence.finding is None:
            waiting = _says("not_run", "caught, but not reduced")
            return Verdict(self._result(test, fields | waiting), reduce=True)
        if not missed and self.reducing and evidence.finding:
            missed = _badly_reduced(injection, evidence.finding)
        return Verdict(self._result(test, fields | _says("failed" if missed else "passed", missed)))

    def broken(self, test: Test, text: str) -> Result:
        message, _, log = text.partition("\n")
        facts = {"kind": "infrastructure", "message": message, "log": log or None}
        return self._result(test, facts | {"outcome": "error"})

    def not_run(self, test: Test) -> Result:
        return self._result(test, _says("not_run", "the run was cut short"))

    def _in_baseline(self, test: Test, fields: Fields, evidence: Evidence) -> bool:
        before = self.before.get(test.id)
        if before is None or before.outcome not in ("failed", "known"):
            return False
        if budgets.grew_over_the_baseline(fields["changes"]):
            return False
        if before.fingerprint:
            return evidence.attempts[0].fails_as(before.fingerprint)
        views = (self._plain(test, fields | _failure(x)) for x in evidence.attempts[0].reports)
        return any(baseline.same_failure(before, now) for now in views)

    def _result(self, test: Test, fields: Fields) -> Result:
        excused = fields.pop("excused", False)
        result = self._plain(test, fields)
        changes = baseline.against(self.before.get(test.id), result)
        excused = changes.pop("excused", excused)
        counts = self.file.environments[test.environment].blocking
        red = is_red(changes.get("outcome", result.outcome), excused)
        return result.model_copy(update=changes | {"blocking": counts and red})

    def _plain(self, test: Test, fields: Fields) -> Result:
        case = test.trial.case
        one_operator = case.format == "source" and case.location == "operators" and case.item
        return Result(
            **{key: getattr(test, key) for key in ("id", "suite", "case", "backend", "injection")},
            environment=test.environment,
            optional=test.optional,
            file=None if case.format == "source" else case.location or None,
            operator=str(case.item).rsplit("-", 2)[0] if one_operator else None,
            blocking=False,
            **fields,
        )


def _steady(evidence: Evidence) -> Fingerprint | None:
    first, *later = (attempt.fingerprint for attempt in evidence.attempts)
    return first.steady_with(later[0]) if first and later else first


def _is_on_record(entry: tables.KnownFailure, test: Test, attempt: Attempt) -> bool:
    return test.id not in entry.fingerprints or attempt.fails_as(entry.fingerprints[test.id])


def _says(outcome: Outcome | str, reason: str | None) -> Fields:
    return {"outcome": outcome, "reason": reason or None}


def _without_failure(report: Report, entries: list[tables.KnownFailure]) -> Fields:
    if report.skipped:
        return _says("skipped", report.skipped) | {"message": report.skipped}
    if overruns.left_open(report.notes):
        # The known failure may be the very budget that was not checked.
        entries = [entry for entry in entries if entry.kind not in (None, "check")]
    if not entries:
        return {"outcome": "passed"}
    reason = f"passes, but is a known failure: {entries[0].reason}".removesuffix(": ")
    return _says("fixed", reason) | {"excused": not any(entry.strict for entry in entries)}


def _with_failure(
    reports: list[Report],
    found: Classified,
    entry: tables.KnownFailure | None,
    entries: list[tables.KnownFailure],
) -> Fields:
    if {found.kind, *(report.failure.kind for report in reports if report.failure)} & set(ERRORS):
        last = reports[-1].failure
        return {"outcome": "error"} | (
            _failure(reports[-1]) if last and last.kind in ERRORS else {}
        )
    if entry:
        return _says("known", entry.reason)
    if found.action == "skip":
        return _says("skipped", f"the error kind {found.name} says skip")
    if not reports[-1].failure:
        flaky = _says("flaky", "failed, then passed when run again")
        return flaky | {"excused": found.action == "retry"}
    is_expected = any(entry.strict for entry in entries)
    return _says("failed", "a known failure, but not in this way" if is_expected else None)


def _facts(evidence: Evidence) -> Fields:
    report, finding = evidence.attempts[0].report, evidence.finding
    wrong_first = sorted(report.statistics, key=lambda figures: not figures.differing)
    fields = {
        "seconds": round(sum(attempt.report.seconds for attempt in evidence.attempts), 3),
        "cached": evidence.cached,
        "statistics": wrong_first[:MOST_STATISTICS],
        "metrics": report.metrics,
        **budgets.facts_of(report, evidence.cached),
        "caveats": report.caveats,
        "layers": report.layers,
        "keep_in_float": report.keep_in_float,
        "stage_seconds": {name: round(spent, 3) for name, spent in report.stage_seconds.items()},
        "notes": [*report.notes, *report.caveats, *(finding.record.notes if finding else ())],
    }
    if report.failure:
        fields |= _failure(report)
    if finding and finding.record.searched:
        fields |= {"bug": finding.bug, "reduction": _reduction(finding)}
        fields["stage"] = finding.record.stage or fields["stage"]
        fields |= _blamed(finding)
    return fields


def _failure(report: Report) -> Fields:
    assert report.failure
    failure, signature = report.failure, report.failure.signature
    ends = [
        excerpt(x.strip(), LOG_CHARACTERS, ERROR_CHARACTERS)
        for x in (failure.traceback, report.log)
    ]
    return {
        "kind": failure.kind,
        "stage": signature.stage,
        "message": failure.told,
        "signature": f"{signature.kind} at {signature.stage}: {signature.cause}",
        "log": "\n\n".join(filter(None, ends)) or None,
    }


def _blamed(finding: Finding) -> Fields:
    blame = finding.record.blame
    return {
        "blame": blame,
        "culprit": list(blame.culprit) if blame and blame.culprit else None,
        "cause": digest(blame.cause)[:8] if blame and blame.cause else finding.bug,
    }


def _reduction(finding: Finding) -> Reduction:
    record = finding.record
    operators = None if record.operators is None else list(record.operators)
    return Reduction(
        ops_before=record.ops_before,
        ops_after=record.ops_before if operators is None else len(operators),
        minimal=record.minimal,
        verified=finding.verified,
        probes=record.probes,
        seconds=round(record.seconds, 3),
        verify_seconds=round(finding.verify_seconds, 3),
        operators=operators,
        input_elements=record.input_elements,
        source=list(record.source),
        modules=list(record.modules),
    )


def _missed(injection: tables.Injection, attempt: Attempt) -> str | None:
    report = attempt.report
    expected = injection.expect.kind or EXPECTED_KIND[injection.fault]
    if report.failure is None:
        if report.planted == 0:
            return f'the operator "{injection.op}" is not in the case, so nothing was planted'
        said = f'the planted {injection.fault} fault in "{injection.op}" went unnoticed'
        return "; ".join([said, *overruns.left_open(report.notes)])
    if report.failure.kind != expected:
        return f"the planted fault ended as {report.failure.kind}, and {expected} was expected"
    if not mentions(attempt, injection.expect.match):
        return f'the failure does not match "{injection.expect.match}"'
    return None


def _badly_reduced(injection: tables.Injection, finding: Finding) -> str | None:
    record, expect = finding.record, injection.expect
    operators = record.operators or ()
    if not any(is_operator(target, injection.op) for target in operators):
        return f'the reduced graph does not have "{injection.op}"'
    if not finding.verified:
        return "repro.py does not show the planted fault"
    for what, size, limit in (
        ("operators", len(operators), expect.max_operators),
        ("elements", record.input_elements or 0, expect.max_elements),
    ):
        if limit is not None and size > limit:
            return f"reduced to {size} {what}, and at most {limit} were expected"
    return None

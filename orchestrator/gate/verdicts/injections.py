"""Whether the gate caught a planted bug. No error kind or known failure has a say here."""

from __future__ import annotations

from orchestrator.gate.verdicts.facts import facts_of, failure_of, result_of
from orchestrator.gate.verdicts.rules import mentions
from orchestrator.model.evidence import Attempt, Evidence, Finding
from orchestrator.model.operator_names import is_operator
from orchestrator.model.reports import ERRORS, Kind
from orchestrator.model.tests import Test
from orchestrator.model.trials import FaultName
from orchestrator.results import Result
from orchestrator.spec import tables

EXPECTED_KIND: dict[FaultName, Kind] = {
    "compile_error": "compile",
    "runtime_error": "run",
    "accuracy": "compute",
    "crash": "crash",
    "hang": "timeout",
    "slowdown": "check",
}


def decide(test: Test, injection: tables.Injection, evidence: Evidence, reducing: bool) -> Result:
    """`not_run` stands for a bug that was caught, and still has to be reduced."""
    clean = evidence.clean
    assert clean
    if clean.skipped:
        return result_of(test, outcome="skipped", reason=clean.skipped)
    if clean.failure:
        outcome = "error" if clean.failure.kind in ERRORS else "failed"
        reason = "the test fails without the injection, so it proves nothing"
        return result_of(test, outcome=outcome, reason=reason, **failure_of(clean))
    result = facts_of(test, evidence).but(fingerprint=None)
    if result.kind in ERRORS:
        return result.but(outcome="error")
    missed = _missed(injection, evidence.attempts[0])
    if reducing and not missed:
        if evidence.finding is None:
            return result.but(outcome="not_run", reason="caught, but not reduced")
        missed = _badly_reduced(injection, evidence.finding)
    return result.but(outcome="failed" if missed else "passed", reason=missed)


def _missed(injection: tables.Injection, attempt: Attempt) -> str | None:
    failure, expected = attempt.failure, injection.expect.kind or EXPECTED_KIND[injection.fault]
    if failure is None and attempt.report.planted == 0:
        return f'the operator "{injection.op}" is not in the case, so nothing was planted'
    if failure is None or failure.is_undecided:
        return f'the planted {injection.fault} fault in "{injection.op}" went unnoticed'
    if failure.kind != expected:
        return f"the planted fault ended as {failure.kind}, and {expected} was expected"
    if not mentions(attempt.texts, injection.expect.match):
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

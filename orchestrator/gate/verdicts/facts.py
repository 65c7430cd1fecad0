"""What happened to a test, as a result that no rule has judged yet."""

from __future__ import annotations

from typing import Any

from orchestrator.budgets.baseline import awaiting_caveat
from orchestrator.budgets.health import awaited_health
from orchestrator.model.bug_ids import digest
from orchestrator.model.evidence import Evidence, Finding
from orchestrator.model.excerpt import excerpt
from orchestrator.model.fingerprint import Fingerprint
from orchestrator.model.overruns import TIMES
from orchestrator.model.reports import Report
from orchestrator.model.tests import Test
from orchestrator.results import Reduction, Result

LOG_CHARACTERS, ERROR_CHARACTERS = 2000, 8000
MOST_STATISTICS = 16

Fields = dict[str, Any]


def result_of(test: Test, **fields: Any) -> Result:
    case = test.trial.case
    return Result(
        **{key: getattr(test, key) for key in ("id", "suite", "case", "backend", "injection")},
        environment=test.environment,
        optional=test.optional or not test.is_planned,
        file=None if case.kind.is_built_in else case.location or None,
        operator=case.operator,
        blocking=False,
        **fields,
    )


def facts_of(test: Test, evidence: Evidence) -> Result:
    """It has passed or failed as its first run did."""
    report, finding = evidence.attempts[0].report, evidence.finding
    wrong_first = sorted(report.statistics, key=lambda figures: not figures.differing)
    awaiting = report.awaiting | awaited_health(test, report)
    caveats = [*report.caveats, *map(awaiting_caveat, awaiting)]
    fields = {
        "outcome": "passed",
        "seconds": round(sum(attempt.report.seconds for attempt in evidence.attempts), 3),
        "cached": evidence.cached,
        "statistics": wrong_first[:MOST_STATISTICS],
        "metrics": report.metrics | (report.health.metrics if report.health else {}),
        # A time from the cache is another day's.
        "measures": {
            name: x
            for name, x in report.measures.items()
            if not (evidence.cached and name in TIMES)
        },
        "changes": report.changes,
        "awaiting": awaiting,
        "health": report.health,
        "layers": report.layers,
        "keep_in_float": report.keep_in_float,
        "stage_seconds": {name: round(spent, 3) for name, spent in report.stage_seconds.items()},
        "notes": [*report.notes, *caveats, *(finding.record.notes if finding else ())],
        "caveats": caveats,
    }
    if tally := report.tally:
        fields |= {"calls": tally.calls, "calls_judged": tally.judged}
        fields["gradients_judged"] = tally.gradients
    if report.failure:
        fields |= failure_of(report) | {"outcome": "failed", "fingerprint": _steady(evidence)}
    elif report.skipped:
        fields |= {"outcome": "skipped", "reason": report.skipped, "message": report.skipped}
    if finding and finding.record.searched:
        fields |= _reduced(finding) | {"stage": finding.record.stage or fields["stage"]}
    return result_of(test, **fields)


def failure_of(report: Report) -> Fields:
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


def _steady(evidence: Evidence) -> Fingerprint | None:
    first, *later = (attempt.fingerprint for attempt in evidence.attempts)
    return first.steady_with(later[0]) if first and later else first


def _reduced(finding: Finding) -> Fields:
    record, blame = finding.record, finding.record.blame
    operators = None if record.operators is None else list(record.operators)
    reduction = Reduction(
        ops_before=record.ops_before,
        ops_after=record.ops_before if operators is None else len(operators),
        minimal=record.minimal,
        verified=finding.verified,
        probes=record.probes,
        seconds=round(record.seconds, 3),
        verify_seconds=round(finding.verify_seconds, 3),
        operators=operators,
        input_elements=record.input_elements,
        condition=record.condition,
        source=list(record.source),
        modules=list(record.modules),
    )
    return {
        "bug": finding.bug,
        "reduction": reduction,
        "blame": blame,
        "culprit": list(blame.culprit) if blame and blame.culprit else None,
        "cause": digest(blame.cause)[:8] if blame and blame.cause else finding.bug,
    }

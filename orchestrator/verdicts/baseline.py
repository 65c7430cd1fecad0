"""Hold a result against the same test's in a baseline, so that only what is new blocks."""

from __future__ import annotations

from typing import Any

from orchestrator.results import Result, Results, is_red
from orchestrator.shared.overruns import left_open
from orchestrator.verdicts import budgets

LIKE_SIZE = 4  # without fingerprints, two errors within this factor count as the same
NO_BASELINE = "there are no earlier results to compare with, so every failure counts as new"
AS_BEFORE = "fails the same way in the baseline"


def hold(results: Results, baseline: list[Result]) -> None:
    """For results that were reached without one, as by shards before their merge."""
    before = {result.id: result for result in baseline}
    for index, now in enumerate(results.results):
        if (old := before.get(now.id)) is None or now.injection:
            continue
        changes = against(old, now)
        fails_again = old.outcome in ("failed", "known") and now.outcome in ("failed", "flaky")
        if fails_again and "outcome" not in changes and same_failure(old, now):
            changes |= {"outcome": "known", "reason": AS_BEFORE}
        if "outcome" in changes:
            red = is_red(changes["outcome"], changes.pop("excused", False))
            changes["blocking"] = red and now.environment not in results.plan.not_blocking
        results.results[index] = now.model_copy(update=changes)
    results.notes = [note for note in results.notes if not left_open([note])]
    results.notes += budgets.open_questions(results.results)
    if not baseline and NO_BASELINE not in results.notes:
        results.notes.insert(0, NO_BASELINE)


def against(before: Result | None, now: Result) -> dict[str, Any]:
    """The fields of `now` that the baseline changes. `excused` says that a red outcome is not."""
    if before is None or now.injection:
        return {}
    return _outcome(before, now) | budgets.against(before, now)


def _outcome(before: Result, now: Result) -> dict[str, Any]:
    passed_before = before.outcome in ("passed", "fixed")
    if now.outcome == "skipped" and now.kind and passed_before:
        return {"outcome": "failed", "reason": f"passed in the baseline, and is now {now.kind}"}
    if now.outcome == "passed" and delegates_less(before, now):
        message = f"delegates {_share(now)} operators, and {_share(before)} in the baseline"
        return {"outcome": "failed", "kind": "check", "message": message}
    if now.outcome == "passed" and before.outcome == "failed":
        return {"outcome": "fixed", "excused": True, "reason": "failed in the baseline"}
    return {}


def same_failure(before: Result, now: Result) -> bool:
    if budgets.grew_over_the_baseline(now.changes):
        return False
    if before.fingerprint and now.fingerprint:
        return before.fingerprint.covers(now.fingerprint)
    # Results of earlier releases have no fingerprint, and keep the meaning that they had.
    if before.signature is None or before.signature != now.signature:
        return False
    if now.kind != "compute":
        return True
    old, new = _errors(before), _errors(now)
    if not new:
        # A wrong shape, dtype or alias has no size; its message names the output and both sides.
        return before.message == now.message
    return old.keys() == new.keys() and all(
        max(pair) <= LIKE_SIZE * min(pair)
        for name in new
        for pair in zip(old[name], new[name], strict=True)
    )


def delegates_less(before: Result, now: Result) -> bool:
    """A model that merely lost some operators delegates fewer of them, but no worse."""
    if not all("delegated" in result.metrics for result in (before, now)):
        return False
    old, new = before.metrics, now.metrics
    return new["undelegated"] > old["undelegated"] or new["delegated"] == 0 < old["delegated"]


def _errors(result: Result) -> dict[str, tuple[float, float]]:
    """How far off each wrong output is, and how much of it. NaN counts only in the second."""
    return {x.output: (x.max_error, x.differing) for x in result.statistics if x.differing}


def _share(result: Result) -> str:
    delegated = result.metrics["delegated"]
    return f"{delegated} of {delegated + result.metrics['undelegated']}"

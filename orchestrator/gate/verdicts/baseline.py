"""Hold a result against the same test's in an earlier run, so that only what is new blocks.

`run` and `merge` both do this to a finished result, and so cannot disagree.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from orchestrator.budgets import baseline as budgets
from orchestrator.budgets import health
from orchestrator.gate.verdicts.rules import as_fixed, covers
from orchestrator.results import OUTCOMES, Result, Results, is_red, load_results

AS_BEFORE = "fails the same way in the baseline"


@dataclass(frozen=True)
class Baseline:
    results: dict[str, Result]
    gap: str | None = None  # why it may lack tests that the base has

    @classmethod
    def load(cls, path: str) -> Baseline:
        if Path(path).is_dir() and not any(Path(path).iterdir()):
            return cls({}, f"the baseline {path} is an empty folder")
        return cls.of(load_results(path))

    @classmethod
    def of(cls, run: Results) -> Baseline:
        gap = next((f"the baseline is not whole: {text}" for text in run.objections()), None)
        return cls({result.id: result for result in run.results}, gap)

    @property
    def notes(self) -> list[str]:
        return [f"{self.gap}, so a test with no earlier results counts as new"] if self.gap else []

    def applied_to(self, now: Result, counts: bool) -> Result:
        """`counts` is false in an environment whose results never block."""
        before, held = self.results.get(now.id), now
        if before:
            held = _with_outcome(before, now)
        if before and not now.injection:
            held = health.held_to(before, budgets.held_to(before, held))
        if self.gap and held.awaiting and not (before and OUTCOMES[before.outcome].executed):
            held = budgets.without_baseline(held, self.gap)
        if (entry := now.awaiting_entry) and not held.awaiting:
            if held.outcome != "failed":
                return as_fixed(held, entry).but(blocking=counts and entry.strict)
            if covers(entry, held):
                return held.but(outcome="known", reason=entry.reason or None)
        if held.outcome == now.outcome:
            return held
        return held.but(blocking=counts and is_red(held.outcome, excused=True))


def _with_outcome(before: Result, now: Result) -> Result:
    passed_before = before.outcome in ("passed", "fixed")
    if now.outcome == "skipped" and now.kind and passed_before:
        return now.but(outcome="failed", reason=f"passed in the baseline, and is now {now.kind}")
    if can_no_longer_run(before, now):
        message = f"it ran in the baseline, and now cannot: {now.reason}"
        return now.but(outcome="failed", kind="check", message=message, reason=None)
    if now.injection:
        return now
    if now.outcome == "passed" and delegates_less(before, now):
        message = f"delegates {_share(now)} operators, and {_share(before)} in the baseline"
        return now.but(outcome="failed", kind="check", message=message)
    if now.outcome == "passed" and before.outcome == "failed":
        return now.but(outcome="fixed", reason="failed in the baseline")
    fails_again = before.outcome in ("failed", "known") and now.outcome in ("failed", "flaky")
    if not (fails_again and same_failure(before, now)):
        return now
    if before.fingerprint and now.fingerprint:
        # This result may be the next baseline, and stray memory may agree twice.
        now = now.but(fingerprint=now.fingerprint.varying_as(before.fingerprint))
    return now.but(outcome="known", reason=AS_BEFORE)


def can_no_longer_run(before: Result, now: Result) -> bool:
    """As when the runner has lost its GPU. A skip by an error kind has a `kind`."""
    return now.outcome == "skipped" and not now.kind and OUTCOMES[before.outcome].executed


def same_failure(before: Result, now: Result) -> bool:
    old, new = before.way_of_failing, now.way_of_failing
    if (is_same := health.fails_as_before(before, now)) is not None:
        return is_same
    return bool(old and new and old.covers(new)) and not budgets.is_always_new(now.changes)


def delegates_less(before: Result, now: Result) -> bool:
    """A model that merely lost some operators delegates fewer of them, but no worse."""
    if not all("delegated" in result.metrics for result in (before, now)):
        return False
    old, new = before.metrics, now.metrics
    return new["undelegated"] > old["undelegated"] or new["delegated"] == 0 < old["delegated"]


def _share(result: Result) -> str:
    delegated = result.metrics["delegated"]
    return f"{delegated} of {delegated + result.metrics['undelegated']}"

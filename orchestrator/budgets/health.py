"""What a result's compile health means beside the baseline's."""

from __future__ import annotations

from dataclasses import replace

from orchestrator.budgets.baseline import failed_by, settled
from orchestrator.model import health, health_checks
from orchestrator.model.health import Health
from orchestrator.model.reports import BUDGETS, Report
from orchestrator.model.tests import Test
from orchestrator.results import Result


def with_base(test: Test, before: Result) -> Test:
    """So that its worker can stop at a broken budget. No time may reach the cache's key."""
    base = _whole(before)
    if base is None or not health_checks.budgets_of(test.trial):
        return test
    return test.with_trial(base_health=replace(base, seconds=0, caches={}))


def refuse_unchecked_health(test: Test, report: Report) -> None:
    if report.health and not report.failure:
        report.failure = health_checks.unchecked(report.health, test.trial)


def awaited_health(test: Test, report: Report) -> dict[str, float]:
    """The budgets that the host is to settle, here or in a merge."""
    failure = report.failure
    is_settled = failure and failure.is_of_health and failure.is_of_budgets
    if test.injection or is_settled or not report.health or report.health.gap:
        return {}
    return health_checks.budgets_of(test.trial)


def held_to(before: Result, now: Result) -> Result:
    base = _whole(before)
    if base is None or now.health is None:
        return now
    change = health.compared(base, now.health)
    if now.health.gap:  # what it did not get to is not mended
        change = replace(change, mended=())
    budgets = {name: most for name, most in now.awaiting.items() if name in health.BUDGETS}
    now = settled(now, budgets).but(health_change=change)
    failure = health_checks.broken_budget(change, budgets)
    is_red_anyway = now.outcome in ("failed", "error") and now.stage != BUDGETS
    return failed_by(now, failure) if failure and not is_red_anyway else now


def fails_as_before(before: Result, now: Result) -> bool | None:
    """None unless the base broke the same keys of compile health. Then only a new event counts."""
    old, new = before.way_of_failing, now.way_of_failing
    kinds = health.counted_kinds(new.cause) if new and new.kind == "check" else ()
    if not (kinds and old and new and before.health and now.health):
        return None
    if not set(new.cause.split(health.AND)) <= set(old.cause.split(health.AND)):
        return None
    return not any(x.kind in kinds for x in health.compared(before.health, now.health).new)


def _whole(result: Result) -> Health | None:
    return result.health if result.health and not result.health.gap else None

"""Hold compile health to its limits and budgets. Host and worker both do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from orchestrator.model import health
from orchestrator.model.health import NOUNS, Event, Health, HealthChange
from orchestrator.model.reports import BUDGETS, Failure, Signature
from orchestrator.model.trials import Backend, Trial

STAGE = "dynamo"


def limits_of(backend: Backend) -> list[tuple[str, str, int]]:
    """Each limit's stage, key and value."""
    declared = {stage.name: stage.checks for stage in backend.stages} | backend.checks
    found = ((x, key, getattr(declared[x], key)) for x in declared for key in health.LIMITS)
    return [(stage, key, most) for stage, key, most in found if most is not None]


def budgets_of(trial: Trial) -> dict[str, float]:
    stated = {name: getattr(trial.budgets, name) for name in health.BUDGETS}
    return {name: most for name, most in stated.items() if most is not None}


def stated_keys(trial: Trial) -> list[str]:
    limits = dict.fromkeys(key for _, key, _ in limits_of(trial.backend))
    return [*limits, *(f"budgets.{name}" for name in budgets_of(trial))]


def broken_limit(found: Health, backend: Backend) -> Failure | None:
    for stage, key, most in limits_of(backend):
        events = found.of(*health.LIMITS[key])
        count = len(events)
        if key == "max_recompiles":
            count = max((event.attempt for event in events), default=0)
            events = [event for event in events if event.attempt > most]
        if count > most:
            cause = f"{key} = {most}"
            signature = Signature("check", stage, cause)
            return Failure(signature, f"{cause}: found {count}", origin=_first(events))
    return None


def unchecked(found: Health, trial: Trial) -> Failure | None:
    """A count that may be too low proves nothing."""
    if not (found.gap and (keys := stated_keys(trial))):
        return None
    message = f"{', '.join(keys)} cannot be checked: {found.gap}"
    return Failure(Signature("infrastructure", STAGE, message), message, reducible=False)


def broken_budget(change: HealthChange, budgets: Mapping[str, float]) -> Failure | None:
    counted = {name: change.counted_by(name) for name in health.BUDGETS if name in budgets}
    broken = {name: events for name, events in counted.items() if len(events) > budgets[name]}
    if not broken:
        return None
    said = (f"budgets.{x} is {budgets[x]:g}, and {_are_new(broken[x])}" for x in broken)
    name, events = next(iter(broken.items()))
    signature = Signature("check", BUDGETS, f"budgets.{name}")
    # These join its fingerprint, so that a known failure covers these very events and no others.
    names = " ".join(f"{x.function} {x.reason} {x.subject}" for y in broken.values() for x in y)
    return Failure(signature, "; ".join(said), listed=names, reducible=False, origin=_first(events))


def _are_new(events: Sequence[Event]) -> str:
    noun = " or ".join(dict.fromkeys(NOUNS[x.kind] + "s" * (len(events) > 1) for x in events))
    return f"1 {noun} is new" if len(events) == 1 else f"{len(events)} {noun} are new"


def _first(events: Sequence[Event]) -> str:
    return events[0].told if len(events) == 1 else f"first {events[0].told}"

"""Hold compile health to its limits and budgets. Host and worker both do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from orchestrator.model import health
from orchestrator.model.health import AND, NOUNS, Event, Health, HealthChange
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
    """All of them as one failure, so that a known one hides no other."""
    counts = {
        "max_graph_breaks": len(found.of("break")),
        "max_recompiles": max((event.attempt for event in found.events), default=0),
    }
    broken = [(stage, key, most) for stage, key, most in limits_of(backend) if counts[key] > most]
    if not broken:
        return None
    stage, first, most = broken[0]
    events = [x for x in found.of(*health.LIMITS[first]) if x.kind == "break" or x.attempt > most]
    cause = AND.join(f"{key} = {most}" for _, key, most in broken)
    message = AND.join(f"{key} = {most}: found {counts[key]}" for _, key, most in broken)
    return Failure(Signature("check", stage, cause), message, origin=_first(events))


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
    events = [event for own in broken.values() for event in own]
    signature = Signature("check", BUDGETS, AND.join(f"budgets.{name}" for name in broken))
    # These join its fingerprint, so that a known failure covers these very events and no others.
    names = " ".join(f"{x.function} {x.reason} {x.subject}" for x in events)
    return Failure(signature, AND.join(said), listed=names, reducible=False, origin=_first(events))


def _are_new(events: Sequence[Event]) -> str:
    noun = " or ".join(dict.fromkeys(NOUNS[x.kind] + "s" * (len(events) > 1) for x in events))
    return f"1 {noun} is new" if len(events) == 1 else f"{len(events)} {noun} are new"


def _first(events: Sequence[Event]) -> str:
    return events[0].told if len(events) == 1 else f"first {events[0].told}"

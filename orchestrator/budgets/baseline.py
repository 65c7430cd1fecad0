"""What a result's measures mean beside the baseline's."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from orchestrator.budgets.keys import comparable
from orchestrator.model import intervals, overruns
from orchestrator.model.fingerprint import Fingerprint
from orchestrator.model.measures import Change, Measure, Overrun
from orchestrator.model.reports import BUDGETS, Failure
from orchestrator.results import Result

COUNTS = ("kernels", "bytes_moved")
GIVE_IT_TO_THE_SHARDS = "With --baseline, a shard times it until it is decided"


def awaiting_caveat(name: str) -> str:
    return f"budgets.{name} was not checked: no baseline has this figure for this test"


def is_always_new(changes: Iterable[Change]) -> bool:
    """Growth over the baseline is, even if that had grown as much. So is an undecided time."""
    return any(x.verdict == "undecided" or (x.verdict == "over" and x.anchor) for x in changes)


def held_to(before: Result, now: Result) -> Result:
    """With the figures that moved, and the verdicts of the budgets that waited for a baseline."""
    known = {change.name for change in now.changes if change.anchor}
    found = [change for change in _changes(before, now) if change.name not in known]
    held = {x.name: overruns.held(x, now.awaiting[x.name]) for x in found if x.name in now.awaiting}
    moved = [x for x in found if x.name not in held and x.before != x.after]
    now = settled(now, held).but(changes=[*now.changes, *held.values(), *moved])
    keys = {f"budgets.{name}": change for name, change in held.items()}
    broken = [Overrun(key, change, 0) for key, change in keys.items() if change.verdict == "over"]
    failure = overruns.failure_of(broken) or overruns.undecided(keys, GIVE_IT_TO_THE_SHARDS)
    return failed_by(now, failure) if failure else now


def settled(now: Result, names: Collection[str]) -> Result:
    """These budgets wait for a baseline no longer."""
    said = set(map(awaiting_caveat, names))
    return now.but(
        awaiting={name: budget for name, budget in now.awaiting.items() if name not in names},
        notes=[note for note in now.notes if note not in said],
        caveats=[caveat for caveat in now.caveats if caveat not in said],
    )


def failed_by(now: Result, failure: Failure) -> Result:
    return _failed(now, failure.told).but(fingerprint=Fingerprint.of(failure))


def without_baseline(now: Result, gap: str) -> Result:
    keys = ", ".join(f"budgets.{name}" for name in now.awaiting)
    return _failed(now, f"{keys} cannot be checked, since {gap}. Run the base again")


def _failed(now: Result, message: str) -> Result:
    return now.but(outcome="failed", kind="check", stage=BUDGETS, message=message, reason=None)


def _changes(before: Result, now: Result) -> Iterator[Change]:
    for name in (*overruns.FIGURES, *COUNTS):
        if name in before.measures and name in now.measures:
            yield overruns.figure_change(name, before.measures[name], now.measures[name], None)
    old, new = comparable(before.measures), comparable(now.measures)
    for name in (name for name in overruns.TIMES if name in old and name in new):
        growth, after = intervals.quotient(new[name], old[name]), now.measures.get(name, Measure(0))
        was = after.value / growth.value
        yield Change(name, overruns.BASELINE, was, after.value, growth, anchor=old[name])

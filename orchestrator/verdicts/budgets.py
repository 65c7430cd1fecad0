"""What a result's measures mean beside the baseline's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from orchestrator.planning.budgets import comparable
from orchestrator.results import Result
from orchestrator.shared import intervals, overruns
from orchestrator.shared.fingerprint import Fingerprint
from orchestrator.shared.measures import Change, Measure, Overrun
from orchestrator.shared.protocol import Report

COUNTS = ("kernels", "bytes_moved")
MOST_NAMED = 3


def facts_of(report: Report, cached: bool) -> dict[str, Any]:
    measures = {k: v for k, v in report.measures.items() if not (cached and k in overruns.TIMES)}
    return {"measures": measures, "changes": report.changes, "awaiting": report.awaiting}


def grew_over_the_baseline(changes: Iterable[Change]) -> bool:
    """That is new, even if the baseline had grown as much over the one before it."""
    return any(change.verdict == "over" and change.anchor for change in changes)


def against(before: Result, now: Result) -> dict[str, Any]:
    """The fields of `now` that change: what moved, and the budgets that waited for a baseline."""
    known = {change.name for change in now.changes if change.anchor}
    found = [change for change in _changes(before, now) if change.name not in known]
    held = {x.name: overruns.held(x, now.awaiting[x.name]) for x in found if x.name in now.awaiting}
    moved = [x for x in found if x.name not in held and x.before != x.after]
    fields: dict[str, Any] = {"changes": [*now.changes, *held.values(), *moved]}
    if not held:
        return fields
    keys = {f"budgets.{name}": change for name, change in held.items()}
    settled = [x for x in overruns.left_open(now.notes) if x.partition(" ")[0] in keys]
    fields["awaiting"] = {k: v for k, v in now.awaiting.items() if k not in held}
    fields["notes"] = [note for note in now.notes if note not in settled]
    fields["notes"] += [overruns.undecided(*x) for x in keys.items() if x[1].verdict == "undecided"]
    broken = [Overrun(key, change, 0) for key, change in keys.items() if change.verdict == "over"]
    if failure := overruns.failure_of(broken):
        fields |= {"outcome": "failed", "kind": "check", "stage": overruns.STAGE, "reason": None}
        fields |= {"message": failure.message, "fingerprint": Fingerprint.of(failure)}
    return fields


def open_questions(results: Iterable[Result]) -> Iterator[str]:
    """Notes for the whole run, where no one can miss them. A red result speaks for itself."""
    tests: dict[str, list[str]] = {}
    for result in (result for result in results if not result.blocking):
        for note in overruns.left_open(result.notes):
            tests.setdefault(note, []).append(result.id)
    for note, ids in tests.items():
        more = f" and {len(ids) - MOST_NAMED} more" if len(ids) > MOST_NAMED else ""
        yield f"{note} ({', '.join(ids[:MOST_NAMED])}{more})"


def _changes(before: Result, now: Result) -> Iterator[Change]:
    for name in (*overruns.FIGURES, *COUNTS):
        if name in before.measures and name in now.measures:
            yield overruns.figure_change(name, before.measures[name], now.measures[name], None)
    old, new = comparable(before.measures), comparable(now.measures)
    for name in (name for name in overruns.TIMES if name in old and name in new):
        growth, after = intervals.quotient(new[name], old[name]), now.measures.get(name, Measure(0))
        was = after.value / growth.value
        yield Change(name, overruns.BASELINE, was, after.value, growth, anchor=old[name])

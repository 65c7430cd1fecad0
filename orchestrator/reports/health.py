"""Which graph breaks, recompiles and lost caches a report names, and in which words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from orchestrator.model.health import NOUNS, Event, EventKind, Health, Listing, counted_kinds
from orchestrator.reports.text import counted, one_line
from orchestrator.results import Result

MOST_NAMED = 10
FALLS_BACK: tuple[EventKind, ...] = ("recompile", "skip")  # what explains that a model ran in eager


@dataclass(frozen=True)
class Finding:
    """One line of source with one reason, however often it was met."""

    event: Event
    is_new: bool
    is_to_blame: bool  # for its test's failure
    times: int = 1

    @property
    def key(self) -> tuple[str, ...]:
        event = self.event
        return event.kind, event.place, event.inside, event.function, event.reason, event.subject

    @property
    def title(self) -> str:
        title = ("new " if self.is_new else "") + NOUNS[self.event.kind]
        return f"{title} ({self.times} times)" if self.times > 1 else title

    @property
    def headline(self) -> str:
        place = f" at {self.event.place}" if self.event.place else ""
        return f"{self.title}{place} in {self.event.function}"

    @property
    def why(self) -> str:
        return self.event.why + (f" (inside {self.event.inside})" if self.event.inside else "")

    @property
    def cure(self) -> str:
        return self.event.cure and f"usual cure, not tried here: {self.event.cure}"


def findings(result: Result) -> list[Finding]:
    """What is new if there is a baseline, and else what the failure counts. The culprits first."""
    kinds = _blamed_kinds(result)
    new = result.health_change.new if result.health_change else ()
    events: Iterable[Event] = new
    if result.health and not any(event.kind in kinds for event in new):
        events = [*(result.health.of(*kinds) if result.outcome == "failed" else ()), *new]
    found: dict[object, Finding] = {}
    for event in events:
        finding = Finding(event, event in new, event.kind in kinds, 0)
        first = found.get(finding.key, finding)
        found[finding.key] = replace(first, times=first.times + 1)
    return sorted(found.values(), key=lambda x: (not x.is_to_blame, x.event.kind == "skip"))


@dataclass
class SharedFinding:
    """The same line often shows in several tests."""

    finding: Finding
    tests: list[Result]  # the first is the one that `finding` is of

    @property
    def blocks(self) -> bool:
        return self.finding.is_to_blame and self.tests[0].blocking


def shared_findings(results: Iterable[Result]) -> list[SharedFinding]:
    """Those that block come first."""
    each = [SharedFinding(x, [test]) for test in results for x in findings(test)]
    found: dict[object, SharedFinding] = {}
    for one in sorted(each, key=lambda x: not x.blocks):
        if (first := found.setdefault(one.finding.key, one)) is not one:
            first.tests += one.tests
    return list(found.values())


def _blamed_kinds(result: Result) -> tuple[EventKind, ...]:
    failure = result.fingerprint
    if not failure or failure.kind != "check" or result.outcome != "failed":
        return ()
    has_fallen_back = result.health and result.health.gap and result.health.of("skip")
    return counted_kinds(failure.cause) or (FALLS_BACK if has_fallen_back else ())


def lines(result: Result, shown: set[object]) -> Iterator[str]:
    """For plain text. A finding that is in `shown` gets one line, and the others join it."""
    found = findings(result)
    for finding in found[:MOST_NAMED]:
        yield one_line(f"{finding.headline}: {finding.why}", 600)
        if finding.key not in shown:
            yield from (f"    {one_line(x)}" for x in (finding.event.code, finding.cure) if x)
        shown.add(finding.key)
    if found[MOST_NAMED:]:
        yield f"and {len(found) - MOST_NAMED} more, in report.html"


def unblocked_news(results: Iterable[Result]) -> str:
    shared = shared_findings(results)
    kinds = Counter(x.finding.event.kind for x in shared if x.finding.is_new and not x.blocks)
    counts = ", ".join(counted(count, NOUNS[kind]) for kind, count in kinds.items())
    return counts and f"new since the baseline, and not blocking: {counts}"


def tally(health: Health) -> str:
    kinds = Counter(event.kind for event in health.events)
    counts = [counted(kinds[kind], noun) for kind, noun in NOUNS.items() if kinds[kind]]
    return ", ".join([counted(health.graphs, "graph"), *counts])


@dataclass(frozen=True)
class MarkedLine:
    number: int
    text: str
    marks: list[tuple[Event, bool]]  # and whether the other side lacks it


@dataclass(frozen=True)
class MarkedFunction:
    name: str
    file: str
    now: list[MarkedLine]
    base: list[MarkedLine]  # empty if it had no event there, or nothing changed


def marked_functions(result: Result) -> list[MarkedFunction]:
    """Those with an event on either side, the ones that changed first."""
    assert result.health
    change = result.health_change
    now = _marked(result.health, change.new if change else ())
    base = _marked(change.base, change.mended) if change else {}
    functions = []
    for name, file in {**now, **{x: y for x, y in base.items() if x[0] not in dict(now.keys())}}:
        moved = next((rows for (other, _), rows in base.items() if other == name), [])
        before = base.get((name, file), moved)
        functions.append(MarkedFunction(name, file, now.get((name, file), []), before))
    return sorted(functions, key=lambda function: not _has_changed(function))


def _marked(health: Health, changed: Iterable[Event]) -> dict[tuple[str, str], list[MarkedLine]]:
    differing = set(changed)

    def rows(listing: Listing) -> Iterator[MarkedLine]:
        events = list(filter(listing.holds, health.events))
        for number, text in enumerate(listing.lines, listing.first):
            yield MarkedLine(
                number, text, [(x, x in differing) for x in events if x.line == number]
            )

    found: dict[tuple[str, str], list[MarkedLine]] = {}
    for listing in health.listings:
        if any(map(listing.holds, health.events)):
            found.setdefault((listing.function, listing.file), []).extend(rows(listing))
    return found


def _has_changed(function: MarkedFunction) -> bool:
    return any(differs for x in (*function.now, *function.base) for _, differs in x.marks)


def worth_a_card(results: Iterable[Result]) -> list[Result]:
    """The red ones first, and then those that changed."""
    chosen = (x for x in results if x.health and (x.health.events or _change_of(x)))
    return sorted(chosen, key=lambda x: (not x.blocking, not _change_of(x)))


def _change_of(result: Result) -> bool:
    return bool(result.health_change and (result.health_change.new or result.health_change.mended))


def unlisted(health: Health) -> list[Event]:
    """Those with no source to stand in."""
    return [x for x in health.events if not any(listing.holds(x) for listing in health.listings)]

"""Results gathered by cause, in the order in which a reader wants them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from orchestrator.model.bug_ids import digest
from orchestrator.model.operator_names import short_operator
from orchestrator.reports.remedy import Remedy, remedy_of
from orchestrator.reports.text import counted
from orchestrator.results import Bug, Result, Results

Standing = Literal["blocking", "tolerated", "known", "planted"]
STANDINGS: tuple[Standing, ...] = ("blocking", "tolerated", "known", "planted")
MOST_OPERATORS_IN_TITLE = 6


@dataclass(frozen=True)
class Group:
    """The tests of one cause. Those that were not reduced are gathered by how they ended."""

    tests: list[Result]  # the most telling one first
    bug: Bug | None

    @property
    def first(self) -> Result:
        return self.tests[0]

    @property
    def key(self) -> str:
        """Fit for a link."""
        cause = cause_of(self.first) or ""
        return cause if cause.isascii() and cause.isalnum() else digest(self.first.id)[:8]

    @property
    def is_a_bug(self) -> bool:
        """Whether or not it blocks. An error, a fixed test and a planted bug are none."""
        return any(map(_shows_a_bug, self.tests))

    @property
    def remedy(self) -> Remedy | None:
        return remedy_of(self.first)

    @property
    def proof(self) -> str:
        """A cause may have tests that its first culprit was not seen to mend."""
        culprit, count = set(self.first.culprit or ()), len(self.tests)
        if not culprit:
            return ""
        mended = sum(bool(x.culprit) and culprit.issuperset(x.culprit or ()) for x in self.tests)
        if mended < count:
            return f"seen to mend {mended} of the {count} tests"
        return "seen to mend the test" if count == 1 else f"seen to mend all {count} tests"

    @property
    def bundles(self) -> list[str]:
        """One for each of its bugs."""
        names = [self.first.bundle or (self.bug and self.bug.bundle)]
        return list(dict.fromkeys(x for x in (*names, *(x.bundle for x in self.tests)) if x))

    @property
    def standing(self) -> Standing:
        return standing_of(self.first)

    @property
    def title(self) -> str:
        operators = self.first.reduction and self.first.reduction.operators
        if not operators:
            return self.first.id
        names = list(dict.fromkeys(map(short_operator, operators)))
        more = ", ..." if len(names) > MOST_OPERATORS_IN_TITLE else ""
        return ", ".join(names[:MOST_OPERATORS_IN_TITLE]) + more

    @property
    def backends(self) -> list[str]:
        return sorted({test.backend for test in self.tests})

    @property
    def source(self) -> str | None:
        places = (place for test in self.tests if test.reduction for place in test.reduction.source)
        return next(places, None)


def cause_of(result: Result) -> str | None:
    """Earlier releases wrote no cause, and a planted bug shares none with a real one."""
    return result.bug if result.injection else result.cause or result.bug


def headline(groups: list[Group]) -> str:
    """Such as "2 bugs fail 5 tests". Empty if no bug blocks."""
    failing = (sum(x.blocking and _shows_a_bug(x) for x in group.tests) for group in groups)
    counts = list(filter(None, failing))
    verb = "fails" if len(counts) == 1 else "fail"
    return f"{counted(len(counts), 'bug')} {verb} {counted(sum(counts), 'test')}" if counts else ""


def _shows_a_bug(result: Result) -> bool:
    return not result.injection and bool(result.bug or result.outcome in ("failed", "flaky"))


def standing_of(result: Result) -> Standing:
    if result.blocking:
        return "blocking"
    if result.injection and result.outcome == "passed":
        return "planted"
    return "known" if result.outcome in ("known", "skipped") else "tolerated"


def grouped(results: Results) -> list[Group]:
    """Every test that blocks, has a bug, or went wrong without blocking."""
    found: dict[object, list[Result]] = defaultdict(list)
    for result in results.results:
        if cause := cause_of(result):
            found[cause].append(result)
        elif result.blocking or result.outcome not in ("passed", "known", "skipped"):
            # One broken environment, or one interruption, is one entry however many tests it hit.
            # But two compilers share no bug, though they may share its words.
            owner = None if result.outcome in ("error", "not_run") else result.backend
            ending = result.outcome, result.blocking, result.message, result.reason
            found[owner, ending].append(result)
    groups = [
        Group(sorted(tests, key=_most_telling), results.bugs.get(tests[0].bug or ""))
        for tests in found.values()
    ]
    return sorted(groups, key=lambda g: (_most_telling(g.first)[:2], -len(g.tests), g.first.id))


def said(result: Result) -> str:
    """Why a test ended as it did. Never empty."""
    parts = dict.fromkeys(filter(None, (result.reason, result.message)))
    return ": ".join(parts).strip() or result.outcome.replace("_", " ")


def _most_telling(result: Result) -> tuple[int, bool, bool, bool, str]:
    verified = bool(result.reduction and result.reduction.verified)
    return (
        STANDINGS.index(standing_of(result)),
        result.outcome == "not_run",
        not result.culprit,
        not verified,
        result.id,
    )

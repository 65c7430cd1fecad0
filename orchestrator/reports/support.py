"""Which operators each backend supports, from the results of a suite of operators."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from orchestrator.results import Result

Level = Literal["works", "partly", "unsupported", "fails"]


@dataclass
class Support:
    """One operator on one backend."""

    passed: int = 0
    unsupported: int = 0
    failed: int = 0

    @property
    def tests(self) -> int:
        return self.passed + self.unsupported + self.failed

    @property
    def level(self) -> Level:
        if self.failed:
            return "fails"
        return "works" if not self.unsupported else "partly" if self.passed else "unsupported"


@dataclass(frozen=True)
class SupportTable:
    rows: dict[str, dict[str, Support]]  # by operator, then backend
    totals: dict[str, Counter[Level]]  # by backend


def support_table(results: Iterable[Result]) -> SupportTable:
    """A known failure is still a failure here. A test that never met its compiler is left out."""
    rows: dict[str, dict[str, Support]] = defaultdict(lambda: defaultdict(Support))
    for result in results:
        absent = result.outcome == "skipped" and not result.kind
        if not result.operator or result.injection or absent:
            continue
        if result.outcome in ("error", "not_run"):
            continue
        cell = rows[result.operator][result.backend]
        if result.kind == "unsupported":
            cell.unsupported += 1
        elif result.kind:
            cell.failed += 1
        else:
            cell.passed += 1
    totals: dict[str, Counter[Level]] = defaultdict(Counter)
    for row in rows.values():
        for backend, cell in row.items():
            totals[backend][cell.level] += 1
    ordered = {operator: dict(rows[operator]) for operator in sorted(rows)}
    return SupportTable(ordered, dict(sorted(totals.items())))

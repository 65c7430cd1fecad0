"""What weakens the green part of a run, gathered so that nobody has to open results.json."""

from __future__ import annotations

from collections.abc import Iterable

from orchestrator.reports.text import and_more, one_line
from orchestrator.results import Result

MOST_TESTS_NAMED = 3


def caveat_lines(results: Iterable[Result]) -> list[str]:
    """One for each caveat, with its tests. A red result speaks for itself."""
    tests: dict[str, list[str]] = {}
    for result in (result for result in results if not result.blocking):
        could_not_run = result.outcome == "skipped" and not result.kind
        for text in [f"not run: {result.reason}"] if could_not_run else result.caveats:
            tests.setdefault(text, []).append(result.id)
    lines = []
    for text, ids in sorted(tests.items(), key=lambda item: -len(item[1])):
        named = and_more(", ".join(ids[:MOST_TESTS_NAMED]), len(ids) - MOST_TESTS_NAMED)
        lines.append(one_line(f"{one_line(text)} ({named})", 1000))
    return lines

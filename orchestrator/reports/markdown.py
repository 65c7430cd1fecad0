"""summary.md: the verdict and the bugs, in a screenful."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from orchestrator.reports.groups import Group, grouped, said
from orchestrator.reports.text import and_more, one_line, reduction_line, tally
from orchestrator.results import Results

MOST_ENTRIES = 10
MOST_TESTS_NAMED = 3
MOST_BACKENDS = 20
FOLDED = {"tolerated": "Not blocking", "known": "Known bugs", "planted": "Planted bugs, caught"}


def render(results: Results) -> str:
    return "\n\n".join(filter(None, _blocks(results))) + "\n"


def code(text: str, limit: int = 300) -> str:
    """Inside a code span nothing is markup, a link or a mention. Table cells break that rule."""
    text = one_line(text, limit)
    marks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(marks) > 1 or not text else ""
    return f"{marks}{padding}{text}{padding}{marks}"


def _blocks(results: Results) -> Iterator[str]:
    groups = grouped(results)
    verdict = "❌ regress is red" if results.exit_status() else "✅ regress is green"
    shard = results.shard and f" (shard {results.shard.index} of {results.shard.count})"
    yield f"## {verdict}{shard or ''}"
    yield f"{tally(results).capitalize()} in {results.seconds:.0f} s."
    yield _listed([f"- {code(objection)}" for objection in results.objections()])
    yield _listed([_entry(group) for group in groups if group.standing == "blocking"])
    yield _table(results)
    for standing, heading in FOLDED.items():
        if lines := [_brief(group) for group in groups if group.standing == standing]:
            yield _folded(heading, lines)
    if results.notes:
        yield _folded("Notes", [f"- {code(note)}" for note in results.notes])


def _entry(group: Group) -> str:
    first = group.first
    lines = [_brief(group), code(said(first))]
    if first.reduction:
        source = f" at {code(group.source)}" if group.source else ""
        lines.append(code(reduction_line(first.reduction)) + source)
    if len(group.tests) > 1 or group.title != first.id:
        more = len(group.tests) - MOST_TESTS_NAMED
        names = ", ".join(code(test.id) for test in group.tests[:MOST_TESTS_NAMED])
        lines.append(and_more(names, more))
    if first.bundle:
        lines.append(f"reproducer in {code(first.bundle)}")
    return "\n  - ".join(lines)


def _brief(group: Group) -> str:
    first, count = group.first, len(group.tests)
    what = first.kind if first.kind and first.outcome != "flaky" else first.outcome
    where = f" on {code(', '.join(group.backends))}" if group.title != first.id else ""
    return f"- **{what.replace('_', ' ')}** {code(group.title)}{where}" + (
        f", {count} tests" if count > 1 else ""
    )


def _table(results: Results) -> str:
    counts = Counter((result.backend, result.outcome) for result in results.results)
    backends, outcomes = sorted({backend for backend, _ in counts}), list(results.counts())
    if not 1 < len(backends) <= MOST_BACKENDS:
        return ""
    rows = [["backend", *outcomes], ["---", *["--:"] * len(outcomes)]]
    for backend in backends:
        name = code(backend.replace("|", "/"))
        rows.append([name, *(str(counts[backend, outcome] or "") for outcome in outcomes)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _folded(heading: str, lines: list[str]) -> str:
    return f"<details><summary>{heading}: {len(lines)}</summary>\n\n{_listed(lines)}\n\n</details>"


def _listed(entries: list[str]) -> str:
    more = len(entries) - MOST_ENTRIES
    rest = [f"- and {more} more, in report.html"] if more > 0 else []
    return "\n".join([*entries[:MOST_ENTRIES], *rest])

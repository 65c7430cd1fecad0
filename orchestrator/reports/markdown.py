"""summary.md: the verdict and the bugs, in a screenful."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from orchestrator.reports import figures, health, markdown_figures
from orchestrator.reports.caveats import caveat_lines
from orchestrator.reports.groups import Group, grouped, headline, said
from orchestrator.reports.markdown_text import cell, code, fenced, folded, table
from orchestrator.reports.text import and_more, origin_line, reduction_line, tally
from orchestrator.results import Results

MOST_ENTRIES = 10
MOST_TESTS_NAMED = 3
MOST_BACKENDS = 20
FOLDED = {"tolerated": "Not blocking", "known": "Known bugs", "planted": "Planted bugs, caught"}


def render(results: Results) -> str:
    return "\n\n".join(filter(None, _blocks(results))) + "\n"


def _blocks(results: Results) -> Iterator[str]:
    groups = grouped(results)
    verdict = "❌ regress is red" if results.exit_status() else "✅ regress is green"
    shard = results.shard and f" (shard {results.shard.index} of {results.shard.count})"
    yield ": ".join(filter(None, [f"## {verdict}{shard or ''}", headline(groups)]))
    yield f"{tally(results).capitalize()} in {results.seconds:.0f} s."
    yield _listed([f"- {code(objection)}" for objection in results.objections()])
    blocking = [group for group in groups if group.standing == "blocking"]
    yield _listed([_entry(group, is_alone=len(blocking) == 1) for group in blocking])
    if caveats := caveat_lines(results.results):
        lines = [f"- {code(line, 1000)}" for line in caveats]
        yield _folded("What weakens the verdict", lines, is_open=True)
    if findings := health.shared_findings(results.results):
        yield "### Compile health"
        yield _listed(list(map(_finding, findings)))
    yield from markdown_figures.blocks(results.results)
    yield _table(results)
    for standing, heading in FOLDED.items():
        if lines := [_brief(group) for group in groups if group.standing == standing]:
            yield _folded(heading, lines)
    if results.notes:
        yield _folded("Notes", [f"- {code(note)}" for note in results.notes], is_open=True)


def _entry(group: Group, is_alone: bool) -> str:
    first = group.first
    lines = [_brief(group), code(said(first))]
    if first.reduction:
        source = f" at {code(origin_line(first.reduction))}" if group.source else ""
        lines.append(code(reduction_line(first.reduction)) + source)
    if len(group.tests) > 1 or group.title != first.id:
        more = len(group.tests) - MOST_TESTS_NAMED
        names = ", ".join(code(test.id) for test in group.tests[:MOST_TESTS_NAMED])
        lines.append(and_more(names, more))
    if bundles := group.bundles:
        lines.append(and_more(f"reproducer in {code(bundles[0])}", len(bundles) - 1))
    if first.keep_in_float:
        lines.append(f"{figures.KEEP_IN_FLOAT}: {code(', '.join(first.keep_in_float), 1000)}")
    return "\n  - ".join([*lines, *_remedy(group, is_alone)])


def _finding(shared: health.SharedFinding) -> str:
    finding, event, tests = shared.finding, shared.finding.event, shared.tests
    place = f" at {code(event.place)}" if event.place else ""
    standing = "" if shared.blocks else " (does not block)"
    names = ", ".join(code(test.id) for test in tests[:MOST_TESTS_NAMED])
    return "\n  - ".join(
        [
            f"- **{finding.title}**{place} in {code(event.function)}{standing}",
            *(code(text) for text in (event.code, finding.why, finding.cure) if text),
            and_more(names, len(tests) - MOST_TESTS_NAMED),
        ]
    )


def _remedy(group: Group, is_alone: bool) -> Iterator[str]:
    if not (remedy := group.remedy):
        return
    if remedy.parts:
        yield f"**{remedy.label}** {', '.join(map(code, remedy.places))}"
    if not remedy.listings:
        return
    lines = []
    for listing in remedy.listings:
        lines += [f"{listing.title}:", *fenced(listing.short(), listing.language)]
    heading = f"workaround, {group.proof}" if remedy.setting else "imported graph"
    yield folded(heading, "\n".join(lines), is_open=is_alone).replace("\n", "\n    ")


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
    rows = [[cell(x), *(str(counts[x, outcome] or "") for outcome in outcomes)] for x in backends]
    return table(["backend", *outcomes], rows, numbers=True)


def _folded(heading: str, lines: list[str], is_open: bool = False) -> str:
    return folded(f"{heading}: {len(lines)}", _listed(lines), is_open)


def _listed(entries: list[str]) -> str:
    more = len(entries) - MOST_ENTRIES
    rest = [f"- and {more} more, in report.html"] if more > 0 else []
    return "\n".join([*entries[:MOST_ENTRIES], *rest])

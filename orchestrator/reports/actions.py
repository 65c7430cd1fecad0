"""Under GitHub Actions: the step summary, and annotations on the models' source lines."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from orchestrator.reports import health, markdown
from orchestrator.reports.groups import Group, grouped, said
from orchestrator.reports.text import and_more, one_line, reduction_line
from orchestrator.results import Results

MOST_PER_LEVEL = 10  # GitHub drops the rest
LEVELS = {"blocking": "error", "tolerated": "warning"}


def publish(results: Results, root: Path) -> None:
    """`root` is the pipeline's folder."""
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(summary, "a", encoding="utf-8") as file:
                file.write(markdown.render(results))
        except OSError as error:
            print(f"regress: cannot write the step summary: {error}", file=sys.stderr)
    groups, findings = grouped(results), health.shared_findings(results.results)
    for standing, level in LEVELS.items():
        objections = results.objections() if standing == "blocking" else []
        lines = [_command(level, {"title": "regress"}, [text]) for text in objections]
        chosen = [group for group in groups if group.standing == standing][:MOST_PER_LEVEL]
        lines += [_annotation(level, x, root) for x in chosen if not _has_lines_to_blame(x)]
        own = (x for x in findings if x.blocks == (standing == "blocking"))
        lines += [_on_its_line(level, finding, root) for finding in own]
        for line in lines[:MOST_PER_LEVEL]:
            print(line, flush=True)


def _annotation(level: str, group: Group, root: Path) -> str:
    first, more = group.first, len(group.tests) - 1
    title = f"{and_more(first.id, more)}: {first.kind or first.outcome}"
    lines = [said(first)]
    if first.reduction:
        lines.append(reduction_line(first.reduction))
    if remedy := group.remedy:
        lines += filter(None, [remedy.headline, remedy.setting and f"Workaround: {remedy.setting}"])
    if first.bundle:
        lines.append(f"Reproducer: {first.bundle}")
    return _command(level, _place(group, root) | {"title": title}, lines)


def _has_lines_to_blame(group: Group) -> bool:
    return any(finding.is_to_blame for finding in health.findings(group.first))


def _on_its_line(level: str, shared: health.SharedFinding, root: Path) -> str:
    finding, event, test = shared.finding, shared.finding.event, shared.tests[0]
    own = [(event.file, str(event.line))] if event.is_users else []
    place = _in_checkout([*own, (test.file or "", "")], root)
    title = f"{and_more(test.id, len(shared.tests) - 1)}: {finding.title} in {event.function}"
    lines = [finding.why, "" if "line" in place else event.place, finding.cure]
    return _command(level, place | {"title": title}, list(filter(None, lines)))


def _place(group: Group, root: Path) -> dict[str, str]:
    """The first of the bug's source lines that lies in the checkout, or else the case's file."""
    first = group.first
    places = (
        [place.rpartition(":")[::2] for place in first.reduction.source] if first.reduction else []
    )
    return _in_checkout([*places, (first.file or "", "")], root)


def _in_checkout(places: list[tuple[str, str]], root: Path) -> dict[str, str]:
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or ".").resolve()
    for file, line in places:
        path = Path(os.path.normpath(root.resolve() / file))
        if file and path.is_relative_to(workspace) and "site-packages" not in path.parts:
            return {"file": path.relative_to(workspace).as_posix()} | (
                {"line": line} if line else {}
            )
    return {}


def _command(level: str, properties: dict[str, str], lines: list[str]) -> str:
    settings = ",".join(
        f"{name}={_escaped(value).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
    )
    return f"::{level} {settings}::{'%0A'.join(map(_escaped, lines))}"


def _escaped(text: str) -> str:
    return one_line(text, 1000).replace("%", "%25").replace("##[", "# #[")

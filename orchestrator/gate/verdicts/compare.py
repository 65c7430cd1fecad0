"""What differs between two runs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from orchestrator.gate.verdicts.baseline import can_no_longer_run, delegates_less, same_failure
from orchestrator.model.health import NOUNS, compared
from orchestrator.reports.groups import said
from orchestrator.reports.text import one_line
from orchestrator.results import Outcome, Result, Results

Section = Literal["new failures", "changed", "mended", "added", "removed", "packages", "drift"]
SECTIONS: tuple[Section, ...] = (
    *("new failures", "changed", "mended"),
    *("added", "removed", "packages", "drift"),
)
STATE: dict[Outcome, str] = {
    **dict.fromkeys(("passed", "fixed"), "passes"),
    **dict.fromkeys(("failed", "known", "flaky", "error"), "fails"),
    "skipped": "skipped",
    "not_run": "not run",
}
ERROR_DRIFT = 2  # a factor
NEGLIGIBLE_ERROR = 1e-6
SIZE_DRIFT = 0.01  # a share


class Comparison:
    def __init__(self, old: Results, new: Results) -> None:
        self.sections: dict[Section, list[str]] = {section: [] for section in SECTIONS}
        # A run with a part missing hides whatever changed in that part.
        self.gaps = {"old": _gaps(old), "new": _gaps(new)}
        self.worse = bool(self.gaps["new"] or (old.complete and self.gaps["old"]) or old.problems)
        before = {result.id: result for result in old.results}
        for now in new.results:
            self._test(before.pop(now.id, None), now)
        self.sections["removed"] = [test for test, x in before.items() if not x.optional]
        self.sections["packages"] = list(_packages(old, new))

    def _test(self, before: Result | None, now: Result) -> None:
        if before is None:
            if STATE[now.outcome] == "fails" and now.outcome != "known":
                self._worse("new failures", f"{now.id}  {_told(now)}")
            elif not now.optional:
                self.sections["added"].append(f"{now.id}  {now.outcome}")
            return
        was, is_now = STATE[before.outcome], STATE[now.outcome]
        line = f"{now.id}  {_told(before, 60)} -> {_told(now)}"
        lost_support = was == "passes" and is_now == "skipped" and now.kind
        if (is_now == "fails" and was != "fails") or lost_support or can_no_longer_run(before, now):
            self._worse("new failures", line)
        elif is_now == "passes" and (was == "fails" or (was == "skipped" and before.kind)):
            self.sections["mended"].append(f"{now.id}  was {_told(before)}")
        elif was != is_now:
            self.sections["changed"].append(line)
        elif is_now == "fails" and not _alike(before, now):
            self._worse("changed", line)
        elif drift := ", ".join(_drift(before, now)):
            self.sections["drift"].append(f"{now.id}  {drift}")
            self.worse |= delegates_less(before, now)

    def _worse(self, section: Section, line: str) -> None:
        self.sections[section].append(line)
        self.worse = True


def _gaps(run: Results) -> list[str]:
    return run.objections() or ([] if run.results else ["no test was executed"])


def _alike(before: Result, now: Result) -> bool:
    if before.signature is None and now.signature is None:
        return said(before) == said(now)
    return same_failure(before, now)


def _told(result: Result, limit: int = 160) -> str:
    if STATE[result.outcome] == "passes":
        return result.outcome
    return one_line(f"{result.kind or result.outcome}: {result.message or said(result)}", limit)


def _drift(before: Result, now: Result) -> Iterator[str]:
    if before.statistics and now.statistics:
        old, new = (max(x.max_error for x in result.statistics) for result in (before, now))
        if max(old, new) > max(NEGLIGIBLE_ERROR, ERROR_DRIFT * min(old, new)):
            yield f"max error {old:.3g} -> {new:.3g}"
    if before.health and now.health and not before.health.gap:
        for event in compared(before.health, now.health).new:
            yield one_line(f"new {NOUNS[event.kind]} at {event.told}")
    for name in sorted(before.metrics.keys() & now.metrics.keys()):
        old, new = before.metrics[name], now.metrics[name]
        if abs(new - old) > (SIZE_DRIFT * old if name == "bytes" else 0):
            yield f"{name.replace('_', ' ')} {old} -> {new}"


def _packages(old: Results, new: Results) -> Iterator[str]:
    names = [(name, name) for name in old.environments if name in new.environments]
    if not names and len(old.environments) == len(new.environments) == 1:
        names = list(zip(old.environments, new.environments, strict=True))
    for old_name, name in names:
        records = old.environments[old_name], new.environments[name]
        if any(record.error for record in records):
            continue
        was, now = ({"python": x.python, "processor": x.processor, **x.packages} for x in records)
        for package in sorted(was.keys() | now.keys()):
            if was.get(package) != now.get(package):
                yield f"{name}: {package} {was.get(package, 'none')} -> {now.get(package, 'none')}"

"""Live progress on a terminal, and plain lines in a CI log."""

from __future__ import annotations

import re
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from rich.console import Console
from rich.console import Group as Lines
from rich.live import Live
from rich.text import Text

from orchestrator.model.reports import ERRORS, Tally
from orchestrator.model.tests import COMMAND
from orchestrator.reports import figures, health
from orchestrator.reports.caveats import caveat_lines
from orchestrator.reports.groups import Group, cause_of, grouped, headline
from orchestrator.reports.remedy import remedy_of
from orchestrator.reports.text import (
    and_more,
    counted,
    one_line,
    origin_line,
    plain,
    reduction_line,
    tally,
)
from orchestrator.results import Result, Results

HEARTBEAT_SECONDS = 30
MOST_GREEN_LINES = 200  # in a longer run, only what needs a look gets a line
MOST_RED_IN_SUMMARY = 30
MOST_CAVEATS = 20
MOST_TESTS_NAMED = MOST_NOTES = 3
INDENT = " " * 8


class Terminal:
    def __init__(self, artifacts: Path) -> None:
        self.artifacts = artifacts
        self.console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.activities: dict[str, float] = {}
        self.total = self.done = 0
        self.last_line = time.monotonic()
        self.shown: set[object] = set()
        self.explained: dict[object, str] = {}  # by cause and culprit, the test that showed it
        self.losses = 0

    def announce(self, text: str) -> None:
        self._print(Text(one_line(text), "dim"))

    @contextmanager
    def running(self, total: int, jobs: int) -> Iterator[None]:
        self.total = total
        self.announce(f"{counted(total, 'test')}, {jobs} at a time")
        live = Live(console=self.console, get_renderable=self._status, transient=True)
        with live if self.console.is_interactive else nullcontext():
            yield

    def started(self, activity: str) -> None:
        self.activities[activity] = time.monotonic()

    def ended(self, activity: str) -> None:
        self.activities.pop(activity, None)

    def tick(self) -> None:
        quiet = time.monotonic() - self.last_line
        if quiet > HEARTBEAT_SECONDS and not self.console.is_interactive:
            self.announce("; ".join([f"{self.done} of {self.total} done", *list(self.activities)]))

    def awaits_reduction(self, result: Result) -> None:
        """The verdict, as soon as it is known. The reproducer may take minutes."""
        if result.blocking:
            said = f"{result.error_kind or result.kind}  {one_line(result.message or '', 100)}"
            self._print(Text.assemble(("FAILING ", "red"), f"{result.id}  {said}"))

    def finished(self, result: Result) -> None:
        self.done += 1
        has_loss = bool(figures.losses(result) or health.findings(result))
        self.losses += has_loss
        if (
            self.total <= MOST_GREEN_LINES
            or result.outcome not in ("passed", "known", "skipped")
            or result.reduction
            or (has_loss and self.losses <= MOST_GREEN_LINES)
        ):
            self._print(Text("\n").join([_headline(result), *map(Text, self._details(result))]))

    def conclude(self, results: Results) -> None:
        self._print(Text())
        for note in results.notes:
            self._print(Text(f"note: {one_line(note)}", "yellow"))
        caveats = caveat_lines(results.results)
        for line in caveats[:MOST_CAVEATS]:
            self._print(Text(f"caveat: {line}", "yellow"))
        if others := len(caveats[MOST_CAVEATS:]):
            self._print(Text(f"and {counted(others, 'more caveat')}, in results.json", "yellow"))
        if news := health.unblocked_news(results.results):
            self._print(Text(f"note: {news}", "yellow"))
        groups = grouped(results)
        self._list_causes(groups)
        for objection in results.objections():
            self._print(Text(one_line(objection), "red"))
        bugs = [group for group in groups if group.is_a_bug]
        planted = sum(bool(r.injection) and r.outcome == "passed" for r in results.results)
        cached = sum(result.cached for result in results.results)
        extras = {"bug": len(bugs), "planted bug": planted, "cached result": cached}
        more = ", ".join(counted(n, what) for what, n in extras.items() if n)
        verdict = Text("RED", "bold red") if results.exit_status() else Text("GREEN", "bold green")
        counts = f"{tally(results)} ({more})" if more else tally(results)
        summary = f"  {counts} in {results.seconds:.0f} s"
        self._print(verdict + Text(f"{summary}  {self.artifacts / 'report.html'}", "none"))

    def _list_causes(self, groups: list[Group]) -> None:
        if title := headline(groups):
            self._print(Text(title, "bold"))
        red = [x for x in groups if x.first.blocking and x.first.outcome != "not_run"]
        for group in red[:MOST_RED_IN_SUMMARY]:
            lines = []
            if others := [test.id for test in group.tests[1:] if test.blocking]:
                named = ", ".join(others[:MOST_TESTS_NAMED])
                lines.append(and_more(f"also {named}", len(others) - MOST_TESTS_NAMED))
            if remedy := group.remedy:
                lines += [remedy.headline, remedy.setting and f"{remedy.setting}  # {group.proof}"]
            details = (Text(INDENT + one_line(line, 2000)) for line in lines if line)
            self._print(Text("\n").join([_headline(group.first, limit=100), *details]))
        if len(red) > MOST_RED_IN_SUMMARY:
            self._print(Text(f"and {len(red) - MOST_RED_IN_SUMMARY} more, in report.html"))

    def _remedy(self, result: Result) -> Iterator[str]:
        """In full for the first test of a cause."""
        if result.injection or not (remedy := remedy_of(result)):
            return
        first = self.explained.setdefault((cause_of(result), remedy.setting), result.id)
        yield from remedy.lines() if first == result.id else [one_line(f"same cause as {first}")]

    def _details(self, result: Result) -> Iterator[str]:
        if result.reason and result.message and result.reason != result.message:
            yield INDENT + one_line(result.reason)
        if result.reduction:
            line = f"{reduction_line(result.reduction)}   {origin_line(result.reduction)}"
            yield INDENT + plain(line.rstrip())
            if judged := _tally_of(result):
                yield INDENT + judged
        elif result.blocking:
            yield from (INDENT + one_line(note) for note in result.notes[:MOST_NOTES])
        yield from (INDENT + line for line in self._remedy(result))
        yield from (INDENT + one_line(line) for line in figures.lines(result))
        yield from (INDENT + line for line in health.lines(result, self.shown))
        if result.kind == "infrastructure" and result.log and result.log not in self.shown:
            self.shown.add(result.log)
            yield from (f"{INDENT}| {line}" for line in plain(result.log).splitlines())
        # A case that does not run has no bug to replay, and a planted bug that was caught is none.
        has_bug = result.kind not in (None, *ERRORS) and (result.blocking or not result.injection)
        if result.bundle and has_bug:
            if result.private_bundle:
                yield f"{INDENT}Only your own data shows this bug. The zip that has it stays here:"
            bundle = result.private_bundle or str(self.artifacts / result.bundle)
            yield f"{INDENT}regress replay {shlex.quote(bundle)}"

    def _status(self) -> Lines:
        now = time.monotonic()
        lines = [f"{self.done} of {self.total} done"]
        lines += [f"  {name}  {now - at:.0f} s" for name, at in list(self.activities.items())[:12]]
        return Lines(*(Text(plain(x), "dim", overflow="ellipsis", no_wrap=True) for x in lines))

    def _print(self, text: Text) -> None:
        self.last_line = time.monotonic()
        # GitHub Actions takes these for commands.
        text.plain = re.sub(r"(?m)^(\s*):(?=:)", r"\1: ", text.plain).replace("##[", "# #[")
        self.console.print(text)


def _headline(result: Result, limit: int = 400) -> Text:
    colour = "red" if result.blocking else "green" if result.outcome == "passed" else "yellow"
    line = Text.assemble((f"{result.outcome.upper().replace('_', ' '):<7} ", colour), result.id)
    if result.injection and result.outcome == "passed":
        return line + Text(f"  the gate caught this planted bug ({result.kind})")
    if result.outcome == "passed" and result.case == COMMAND and result.file is None:
        # It says nothing of the compiled calls, which have results of their own.
        return Text.assemble(("RAN     ", "dim"), f"{result.id}  the program ended with status 0")
    said = one_line(result.message or result.reason or "", limit)
    took = "cached" if result.cached else f"{result.seconds:.1f} s"
    took = _tally_of(result) or took
    parts = [result.error_kind or result.kind, said] if said else [took]
    return line + Text("".join(f"  {part}" for part in parts if part))


def _tally_of(result: Result) -> str | None:
    if result.calls is None:
        return None
    return str(Tally(result.calls, result.calls_judged or 0, bool(result.gradients_judged)))

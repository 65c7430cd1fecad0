"""What `pytest --regress` adds to a run: each test fails if a call that it compiled is wrong."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Generator
from typing import Any

import pytest

from orchestrator.model.reports import Report
from orchestrator.reports.text import counted, one_line
from orchestrator.testing.own_capture import OwnCapture

JUDGED, CAVEAT = "regress_calls_judged", "regress_caveat"  # properties, which reach JUnit's file
SWITCHES = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")
MOST_CAVEATS = 20
EMPTY_TRACE = re.compile(r"^DEBUG +torch\.__trace:\S+ *$\n?", re.MULTILINE)
Wrapper = Generator[None, Any, None]


class PytestJudge:
    def __init__(self) -> None:
        for name in (name for name in SWITCHES if os.environ.get(name) == "1"):
            raise pytest.UsageError(f"--regress could judge nothing, since {name}=1 is set")
        if getattr(sys.modules.get("sitecustomize"), "WATCHED", None):
            raise pytest.UsageError("--regress: this run is captured already. Leave the flag out")
        self.capture = OwnCapture()
        self.judged = 0
        self.caveats: dict[str, None] = {}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Wrapper:
        """A module may make a compiled call as it is imported."""
        report = (yield).get_result()
        if isinstance(collector, pytest.Module) and (text := self._wrong(collector, [])):
            report.outcome, report.longrepr = "failed", report.longrepr or text

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self) -> Wrapper:
        """Its calls are judged with the test's own, whose backward pass they may wait for."""
        with self.capture.with_children():
            yield

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Wrapper:
        yield from self._judging(item, "call")

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: Any) -> Wrapper:
        yield from self._judging(item, "teardown")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Wrapper:
        """pytest logs a line with no text for each step of a compile, which buries a failure."""
        report = (yield).get_result()
        if report.failed:
            sections = ((title, EMPTY_TRACE.sub("", text)) for title, text in report.sections)
            report.sections = [(title, text) for title, text in sections if text]

    def pytest_runtest_logreport(self, report: Any) -> None:
        """Under xdist, this is all that the first process learns."""
        for name, value in report.user_properties if report.when == "teardown" else ():
            self.judged += value if name == JUDGED else 0
            self.caveats |= {value: None} if name == CAVEAT else {}

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for text in list(self.caveats)[:MOST_CAVEATS]:
            terminalreporter.line(f"regress: caveat: {text}", yellow=True)
        said = f"held {counted(self.judged, 'compiled call')} to eager"
        terminalreporter.line(f"regress: {said}", yellow=not self.judged)

    def _judging(self, item: Any, phase: str) -> Wrapper:
        with self.capture.with_children():
            outcome = yield
        error = outcome.excinfo and outcome.excinfo[1]
        if isinstance(error, KeyboardInterrupt | pytest.exit.Exception):
            return
        if text := self._wrong(item, item.user_properties):
            if error and not isinstance(error, pytest.skip.Exception):
                item.add_report_section(phase, "regress", text)
            else:
                outcome.force_exception(pytest.fail.Exception(text, pytrace=False))

    def _wrong(self, node: Any, properties: list[tuple[str, object]]) -> str:
        reports = self.capture.reports()
        if node.get_closest_marker("no_regress"):
            return ""
        if judged := sum(x.tally.judged for x in reports.values() if x.tally):
            properties.append((JUDGED, judged))
        for name, report in reports.items():
            caveats = filter(None, [*report.caveats, report.skipped])
            properties += [(CAVEAT, one_line(f"{name}: {text}")) for text in caveats]
        if not (lines := [_told(name, x) for name, x in reports.items() if x.failure]):
            return ""
        command = f"regress capture -- python -m pytest {shlex.quote(node.nodeid)}"
        return "\n".join([*lines, f"For a reduced script and the culprit, run: {command}"])


def _told(name: str, report: Report) -> str:
    assert report.failure
    failure, what = report.failure, name.rpartition("::")[2]
    lines = [f"regress: {what}: {failure.kind}: {failure.told}", *report.notes[:2]]
    return "\n    ".join(lines + ([failure.traceback] if failure.kind == "infrastructure" else []))

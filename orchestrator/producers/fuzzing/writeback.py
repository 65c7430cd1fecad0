"""Write each reduction into its fuzzer folder and say so, in numeric order however they finish."""

from __future__ import annotations

import threading
from collections import deque
from pathlib import Path

from orchestrator.artifacts.folder import Artifacts
from orchestrator.artifacts.publisher import Publisher
from orchestrator.environments.facts import Environment
from orchestrator.model import picture
from orchestrator.model.evidence import Evidence, Finding
from orchestrator.model.tests import Test
from orchestrator.producers.fuzzing import folders
from orchestrator.reports.terminal import Terminal
from orchestrator.reports.text import one_line, plain, reduction_line
from orchestrator.results import Result
from orchestrator.spec.pipeline import Pipeline

# The last one marks the folder as done.
COPIED = ("inputs.npz", "params.npz", "passes.txt", folders.CODE)
Files = dict[str, bytes]


class FolderWriter:
    def __init__(self, numbered: list[Path]) -> None:
        self.queue = deque(numbered)
        self.skipped = {folder: folders.reason_to_skip(folder) for folder in numbered}
        self.tests: dict[str, tuple[Path, Files]] = {}
        self.results: dict[Path, tuple[Result, Files]] = {}
        self.unwritable = False
        self.lock = threading.Lock()

    def waiting(self) -> list[Path]:
        return [folder for folder, reason in self.skipped.items() if reason is None]

    def hold(self, test: Test, result: Result, finding: Finding | None) -> None:
        """The gate removes a finding's folder as soon as the test is published."""
        folder = Path(test.trial.root, test.trial.case.location).resolve()
        self.tests[test.id] = folder, _files(folder, result, finding) if finding else {}

    def finished(self, result: Result) -> None:
        with self.lock:
            if result.id in self.tests:
                folder, files = self.tests.pop(result.id)
                self.results[folder] = result, files
            while self.queue and (
                self.skipped[self.queue[0]] or self.queue[0].resolve() in self.results
            ):
                self._settle(self.queue.popleft())

    def close(self) -> None:
        with self.lock:
            while self.queue:
                self._settle(self.queue.popleft())

    def _settle(self, folder: Path) -> None:
        print(plain(f"{folder}: {self._outcome(folder)}"), flush=True)

    def _outcome(self, folder: Path) -> str:
        if reason := self.skipped[folder]:
            return f"skipped, {reason}"
        if folder.resolve() not in self.results:
            return "not run"
        result, files = self.results.pop(folder.resolve())
        said = one_line(result.message or result.reason or "", 300)
        if result.outcome in ("passed", "skipped"):
            return f"skipped, {said or 'no longer fails'}"
        if not (files and result.reduction):
            return f"not reduced, {result.kind}: {said}" + "".join(
                f" ({one_line(note, 200)})" for note in result.notes[-1:]
            )
        try:
            renamed = [
                f"; {name} was taken, so see {given}"
                for name, content in files.items()
                if (given := folders.add(folder, name, content)) != name
            ]
        except OSError as error:
            self.unwritable = True
            return f"reduced, but the files cannot be written: {error.strerror}"
        line = f"{result.kind}, bug {result.bug}, {reduction_line(result.reduction)}"
        return line + "".join(renamed)


class ReducedPublisher(Publisher):
    """A bug has one zip, but each folder gets its own reduction."""

    def __init__(self, pipeline: Pipeline, artifacts: Artifacts, writer: FolderWriter) -> None:
        super().__init__(pipeline, artifacts)
        self.writer = writer

    def publish(
        self, test: Test, result: Result, evidence: Evidence, environment: Environment
    ) -> Result:
        self.writer.hold(test, result, evidence.finding)
        return super().publish(test, result, evidence, environment)


class FolderTerminal(Terminal):
    """The writer has the word on each folder."""

    def __init__(self, artifacts: Path, writer: FolderWriter) -> None:
        super().__init__(artifacts)
        self.writer = writer

    def awaits_reduction(self, result: Result) -> None:
        pass

    def finished(self, result: Result) -> None:
        if result.kind == "infrastructure" and result.id not in self.writer.tests:
            super().finished(result)
        else:
            self.done += 1
        self.writer.finished(result)


def _files(folder: Path, result: Result, finding: Finding) -> Files:
    if finding.record.operators is None:
        return {}
    files = {"graph.svg": picture.draw(finding.record.graph).encode()}
    if extra := _extra(folder, result, finding):
        files["extra.txt"] = extra.encode(errors="replace")
    for path in filter(Path.is_file, (finding.folder / name for name in COPIED)):
        files[f"{path.stem}-reduced{path.suffix}"] = path.read_bytes()
    return files


def _extra(folder: Path, result: Result, finding: Finding) -> str:
    """What error.txt and the reduced code do not say already."""
    failure, recorded, parts = finding.record.failure, folders.recorded_kind(folder), []
    if failure.kind == "compute":
        parts.append(failure.traceback)
    if recorded not in (None, failure.kind):
        parts.append(f"Recorded as {recorded}, it now fails as {failure.kind}: {failure.message}")
    if not finding.verified:
        parts.append("The reduced code was not seen to fail in a fresh process.")
    return "".join(f"{part}\n\n" for part in (*parts, *result.notes)).removesuffix("\n")

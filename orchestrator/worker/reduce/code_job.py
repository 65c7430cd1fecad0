"""The part of a reduction that cuts Python source. Its process must never have loaded the case."""

from __future__ import annotations

import os
import shutil
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator.shared.protocol import RECORD, REPRODUCERS, Failure, Reduce, Reproducer
from orchestrator.worker.journal import save
from orchestrator.worker.programs.code.code import Code
from orchestrator.worker.programs.code.syntax import number
from orchestrator.worker.programs.subject import Trace
from orchestrator.worker.reduce.blame import SEARCH_SHARE, blame
from orchestrator.worker.reduce.code_passes import shrink_code
from orchestrator.worker.reduce.probes import Answer, OutOfTime, Prober
from orchestrator.worker.reduce.search import CodeSearch
from orchestrator.worker.scripts.evidence import evidence, without_values
from orchestrator.worker.scripts.inlining import CannotInline

MOST_SOURCE_LINES = 12
NO_GRAPH = "no graph was seen to show the bug"


@dataclass(frozen=True)
class Handover:
    """Where the search of graphs ended. The newest folder has the last of these records."""

    whole: Reproducer
    folder: Path
    reduced: Reproducer | None = None
    graph: Any = None


def next_folder(request: Reduce, case_folder: Path | None) -> Path:
    steps = Path(request.scratch, REPRODUCERS)
    steps.mkdir(exist_ok=True)
    folder = steps / str(len(os.listdir(steps)) + 1)
    if case_folder:
        shutil.copytree(case_folder, folder, copy_function=os.link)
    folder.mkdir(exist_ok=True)
    return folder


def with_script(record: Reproducer, failure: Failure, private: Sequence[str]) -> Reproducer:
    """The record of a script that fails in this way, and has these private files."""
    told = without_values(failure) if private else failure
    private = tuple(sorted(set(private)))
    return replace(record, failure=told, evidence=evidence(failure), private=private)


@contextmanager
def noting_an_early_end(request: Reduce, notes: list[str]) -> Iterator[None]:
    try:
        yield
    except OutOfTime:
        notes.append(f"the budget of {request.seconds:.0f} s ended the reduction")
    except Exception:
        notes.append(f"the reducer broke, and stopped here:\n{traceback.format_exc()}")


class CodeJob:
    def __init__(self, request: Reduce, subject: Any, started: float, given: Handover) -> None:
        self.request, self.subject, self.started, self.given = request, subject, started, given
        self.record, self.folder = given.reduced or given.whole, given.folder
        self.deadline = started + (request.seconds or 0)
        deadline = started + SEARCH_SHARE * (request.seconds or 0)
        self.prober = Prober(request, self.record.failure.signature, deadline)
        self.prober.count, self.prober.prefix = self.record.probes, "code-"
        self.prober.intermittent = self.record.intermittent
        self.search: CodeSearch | None = None  # of the whole source, once that shows the bug
        self.published: Code | None = None
        self.before: Trace | None = None
        self.notes: list[str] = []

    def run(self) -> None:
        finished = False
        with noting_an_early_end(self.request, self.notes):
            if not (self.given.reduced and self._cut_around_the_graph()):
                self._cut_the_whole()
            finished = True
        search, record = self.search, self.record
        if search or not self.given.reduced:
            record = replace(
                record,
                minimal=finished
                and bool(search and search.minimal and search.best is self.published),
            )
            record = replace(record, stage=self._blame(), finished=finished)
        self._save(replace(record, finished=record.finished and finished))

    def _cut_around_the_graph(self) -> bool:
        """False if the graph needs more of the case than its settings and operators."""
        assert self.given.reduced
        search = self._search(self.subject.around(self.given.graph), self._graph_improved)
        if search is None:
            return False
        code = search.best
        own = [x for x in map(number, code.tree.body) if x not in code.fixed]
        if search.try_any([code.edited(dict.fromkeys(own))]):
            return True
        if search.confirm():
            shrink_code(search)
        return search.confirmed

    def _cut_the_whole(self) -> None:
        search = self._search(self.subject.whole_code(), self._improved)
        if search is None:
            self.notes.append("the source was not reduced, since it does not run as one module")
            return
        self.before = search.subject.trace(search.best, self.given.whole.failure)
        self._shorten_the_pipeline(search)
        if search.confirm():
            shrink_code(search)
        else:
            self.notes.append("the source was not reduced, since as one module it hides the bug")

    def _search(self, subject: Any, improved: Any) -> CodeSearch | None:
        code = subject.start()
        flow = subject.flow(code)
        return flow and CodeSearch(
            subject, self.prober, (code, flow), self.record.failure, improved
        )

    def _shorten_the_pipeline(self, search: CodeSearch) -> None:
        subject, whole = search.subject, search.subject.backend
        for backend in self.subject.shorter_backends():
            subject.backend = backend
            if search.peek(search.best).shows:
                return
            del self.prober.answers[search.best.key]
        subject.backend = whole

    def _graph_improved(self, search: CodeSearch, answer: Answer) -> None:
        self._publish(search, answer, self.record)

    def _improved(self, search: CodeSearch, answer: Answer) -> None:
        record, trace = self.given.whole, search.subject.trace(search.best, search.failure)
        record = replace(
            record,
            ops_before=len(self.before.operators) if self.before else record.ops_before,
            operators=trace.operators if trace else (),
            input_elements=trace.input_elements if trace else None,
            source=search.best.origins[:MOST_SOURCE_LINES],
            graph=trace.nodes if trace else record.graph,
            notes=(f"{NO_GRAPH}, so the case's Python source was reduced", *record.notes),
        )
        if self._publish(search, answer, record):
            self.search = search

    def _publish(self, search: CodeSearch, answer: Answer, record: Reproducer) -> bool:
        folder = next_folder(self.request, answer.folder)
        try:
            private = search.subject.write_reproducer(search.best, search.failure, folder)
        except CannotInline:
            shutil.rmtree(folder)
            return False
        self.folder, self.published = folder, search.best
        self.record = with_script(record, search.failure, private)
        self._save(self.record)
        return True

    def _blame(self) -> str | None:
        search, trial = self.search, self.request.trial
        code = self.published
        write = partial(search.subject.trial, code) if search and code else lambda _: trial
        stage, notes = blame(self.subject, self.prober, write, False, self.deadline)
        self.notes += notes
        return stage

    def _save(self, record: Reproducer) -> None:
        notes = tuple(dict.fromkeys((*record.notes, *self.notes, *self.prober.notes())))
        seconds = time.monotonic() - self.started
        save(
            self.folder / RECORD,
            replace(record, probes=self.prober.count, seconds=seconds, notes=notes),
        )

"""One reduction, from a failed trial to a row of ever smaller reproducers on disk."""

from __future__ import annotations

import os
import shutil
import time
import traceback
from dataclasses import replace
from pathlib import Path

from orchestrator.shared.protocol import (
    RECORD,
    REPRODUCERS,
    Backend,
    Failure,
    Node,
    Reduce,
    Reproducer,
    Trial,
)
from orchestrator.worker.compilers.graphs import type_text
from orchestrator.worker.formats import format_of
from orchestrator.worker.journal import save
from orchestrator.worker.programs.cuts import Cutter
from orchestrator.worker.programs.program import short_names
from orchestrator.worker.programs.subject import Subject
from orchestrator.worker.reduce.identity import identity
from orchestrator.worker.reduce.passes import shrink
from orchestrator.worker.reduce.passes.guesses import guess
from orchestrator.worker.reduce.probes import Answer, OutOfTime, Prober
from orchestrator.worker.reduce.search import Search
from orchestrator.worker.scripts.evidence import evidence

BLAME_SECONDS = 30
MOST_OTHER_FAILURES = 5
UNDRAWN = Node("case", "the original case", "operator")


def run(request: Reduce) -> None:
    Job(request, format_of(request.trial).subject(request)).run()


class Job:
    def __init__(self, request: Reduce, subject: Subject) -> None:
        assert request.report.failure
        self.request, self.subject, self.failure = request, subject, request.report.failure
        self.started = time.monotonic()
        deadline = self.started + (request.seconds or 0)
        self.prober = Prober(request, self.failure.signature, deadline)
        self.search: Search | None = None
        self.whole: Cutter | None = None
        self.steps = 0
        self.notes: list[str] = []

    def run(self) -> None:
        self._publish(self.failure, None)
        if self.request.seconds is None or self.failure.kind == "parse":
            return
        finished = False
        try:
            self._reduce()
            finished = True
        except OutOfTime:
            self.notes.append(f"the budget of {self.request.seconds:.0f} s ended the reduction")
        except Exception:
            self.notes.append(f"the reducer broke, and stopped here:\n{traceback.format_exc()}")
        if self.search is None:
            self.notes.append(
                "repro.py runs the original case: no graph of it was seen to show the bug"
            )
        minimal = finished and self.search is not None and self.search.minimal
        self._record(stage=self._blame(), minimal=minimal, finished=finished)

    def _reduce(self) -> None:
        if not self.request.seconds:
            raise OutOfTime
        for number, program in enumerate(self.subject.programs()):
            if (flow := self.subject.flow(program)) is None:
                continue
            self.whole = self.whole or Cutter(program, flow)
            if not self.failure.reducible:
                return
            search = Search(
                self.subject, self.prober, Cutter(program, flow), self.failure, self._improved
            )
            # Once one graph has let us down, the next has to show the bug before it is guessed at.
            if number == 0 or search.confirm():
                guess(search, self.request)
            if search.confirm():
                shrink(search)
                return

    def _improved(self, search: Search, answer: Answer) -> None:
        self.search = search
        self._publish(search.failure, answer.folder)

    def _publish(self, failure: Failure, case_folder: Path | None) -> None:
        self.steps += 1
        self.folder = Path(self.request.scratch, REPRODUCERS, str(self.steps))
        if case_folder:
            shutil.copytree(case_folder, self.folder, copy_function=os.link)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.subject.write_reproducer(
            self.search.best if self.search else None, failure, self.folder
        )
        self._record(stage=None)

    def _blame(self) -> str | None:
        if self.failure.signature.stage != "run" or not self.request.seconds:
            return None
        search = self.search
        self.prober.deadline = max(self.prober.deadline, time.monotonic() + BLAME_SECONDS)

        def shows(backend: Backend) -> bool | None:
            def write(folder: Path) -> Trial:
                trial = self.subject.trial(search.best, folder) if search else self.request.trial
                return replace(trial, backend=backend)

            answer = self.prober.ask(repr(backend), write)
            return None if answer.report.skipped else answer.shows

        try:
            return self.subject.blame(shows)
        except OutOfTime:
            return None

    def _record(self, stage: str | None, minimal: bool = False, finished: bool = False) -> None:
        search, signature = self.search, self.failure.signature
        failure, cut = (search.failure, search.cut) if search else (self.failure, None)
        others = list(self.prober.others.values())[:MOST_OTHER_FAILURES]
        met = [f"met on the way, and not followed: {x.kind}: {x.message:.300}" for x in others]
        ops = cut.program.ops if cut else ()
        drawn = cut or self.whole
        record = Reproducer(
            failure,
            stage or signature.stage,
            identity(self.request.trial, signature, cut),
            evidence(failure),
            ops_before=self.subject.operators,
            operators=cut.program.operators if cut else None,
            input_elements=cut.program.elements if cut else None,
            source=tuple(dict.fromkeys(op.source for op in ops if op.source)),
            modules=tuple(dict.fromkeys(op.module for op in ops if op.module)),
            graph=tuple(_nodes(drawn)) if drawn else (UNDRAWN,),
            minimal=minimal,
            searched=self.request.seconds is not None and self.failure.kind != "parse",
            finished=finished,
            intermittent=self.request.intermittent,
            probes=self.prober.count,
            seconds=time.monotonic() - self.started,
            notes=(*self.notes, *self.subject.notes, *met),
        )
        save(self.folder / RECORD, record)


def _nodes(cut: Cutter) -> list[Node]:
    program, values, names = cut.program, cut.flow[0], short_names(cut.program)
    nodes = [
        Node(
            name, names[name], "input" if leaf.role == "input" else "weight", type_text(leaf.first)
        )
        for name, leaf in program.leaves.items()
    ]
    for op in program.ops:
        inputs = tuple(dict.fromkeys(ref.name for ref in op.refs))
        nodes.append(Node(op.name, op.target, "operator", type_text(values[op.name]), inputs))
    results = tuple(dict.fromkeys(ref.name for ref in program.outputs))
    return [*nodes, Node("(output)", "output", "output", inputs=results)]

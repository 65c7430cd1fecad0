"""One reduction, from a failed trial to a row of ever smaller reproducers on disk."""

from __future__ import annotations

import shutil
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator.shared.protocol import RECORD, Failure, Node, Reduce, Reproducer
from orchestrator.worker.compilers.graphs import type_text
from orchestrator.worker.formats import format_of
from orchestrator.worker.journal import save
from orchestrator.worker.programs.cuts import Cutter
from orchestrator.worker.programs.program import short_names
from orchestrator.worker.programs.subject import Subject
from orchestrator.worker.reduce import slowdown
from orchestrator.worker.reduce.blame import SEARCH_SHARE, UNKNOWN, blame
from orchestrator.worker.reduce.code_job import (
    NO_GRAPH,
    CodeJob,
    Handover,
    next_folder,
    noting_an_early_end,
    with_script,
)
from orchestrator.worker.reduce.constants import needed_constants
from orchestrator.worker.reduce.identity import identity
from orchestrator.worker.reduce.narrowing import for_reduction
from orchestrator.worker.reduce.passes import shrink
from orchestrator.worker.reduce.passes.drawn_values import draw_values
from orchestrator.worker.reduce.passes.guesses import guess
from orchestrator.worker.reduce.probes import Answer, OutOfTime, Prober
from orchestrator.worker.reduce.search import Search
from orchestrator.worker.reduce.spare import Spare
from orchestrator.worker.reduce.steadiness import turns_out_intermittent
from orchestrator.worker.scripts.evidence import evidence
from orchestrator.worker.scripts.inlining import CannotInline

SPARE_SECONDS = 3600  # beyond the budget. The lane ends the whole job long before
SECONDS_FOR_DRAWING = 30  # at least. The lane grants twice as much beyond the budget
UNDRAWN = Node("case", "the original case", "operator")
FROM_FILES = "repro.py loads the case from the zip's files"


def run(request: Reduce) -> None:
    request = for_reduction(request)
    Job(request, format_of(request.trial).subject(request)).run()


class Job:
    def __init__(self, request: Reduce, subject: Subject) -> None:
        assert request.report.failure
        self.request, self.subject, self.failure = request, subject, request.report.failure
        self.started = time.monotonic()
        self.deadline = self.started + (request.seconds or 0)
        deadline = self.started + SEARCH_SHARE * (request.seconds or 0)
        self.prober = Prober(request, self.failure.signature, deadline)
        self.search: Search | None = None
        self.whole: Cutter | None = None
        self.identified: Cutter | None = None  # the reduced graph before its values were drawn
        self.private: list[str] = []  # of the newest script
        self.constants = ""
        self.notes: list[str] = []
        self.unreduced_notes: list[str] = []  # for as long as the script is the first one

    def run(self) -> None:
        self._publish(self.failure, None)
        has_code = hasattr(self.subject, "whole_code") and self._publish_inlined(self.subject)
        if self.request.seconds is None or self.failure.kind == "parse":
            return
        # Capturing a graph loads the case here, and its settings would reach every later probe.
        cuts_code = has_code and self.failure.reducible and not self.failure.overruns
        spare = self._spare() if cuts_code else None
        finished = False
        with noting_an_early_end(self.request, self.notes):
            self._reduce()
            if self._was_misled_by_luck():
                self._reduce()
            finished = True
        self._replace_data()
        if not (spare and finished and self.search is None):
            self._conclude(finished)
        if spare and finished and (handover := self._handover(self.subject)):
            spare.run(handover)

    def _publish_inlined(self, subject: Any) -> bool:
        """The script before it stays, for the case that this one does not show the bug."""
        self.unreduced_notes = [f"{FROM_FILES}: as one script it was not seen to show the bug"]
        self._save(self._record())
        folder = next_folder(self.request, None)
        try:
            code = subject.whole_code()
            self.private = code.write_reproducer(code.start(), self.failure, folder)
        except Exception as error:
            # Whatever stops the inlining, the graphs may still be reduced.
            reason = error if isinstance(error, CannotInline) else f"inlining broke: {error!r}"
            shutil.rmtree(folder)
            self.unreduced_notes = [f"{FROM_FILES}, since {reason}"] if str(reason) else []
            self._save(self._record())
            return False
        self.folder, self.unreduced_notes = folder, []
        self._save(self._record())
        return True

    def _spare(self) -> Spare:
        def cut_code(given: Handover) -> None:
            CodeJob(self.request, self.subject, self.started, given).run()

        return Spare(cut_code, (self.request.seconds or 0) + SPARE_SECONDS)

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
                self.subject, self.prober, (program, flow), self.failure, self._improved
            )
            if self.failure.overruns:
                if slowdown.narrow(search, self.notes):
                    return
                continue
            # Once one graph has let us down, the next has to show the bug before it is guessed at.
            if number == 0 and self._shrunk_quickly(search):
                return
            if number == 0 or search.confirm():
                guess(search, self.request)
            if search.confirm():
                shrink(search)
                self.constants = needed_constants(search)
                return

    def _shrunk_quickly(self, search: Search) -> bool:
        """On the compiler's quicker backend, if the real one then shows the bug in what is left."""
        quicker = getattr(self.subject, "quicker_backend", lambda: None)()
        if quicker is None or self.prober.intermittent:
            return False
        trying = Search(self.subject, self.prober, (search.best, search.flow), self.failure)
        self.prober.use(quicker)
        try:
            if trying.confirm():
                guess(trying, self.request)
                shrink(trying)
                self.constants = needed_constants(trying)
        finally:
            self.prober.use(None)
            # Also when the time is up: all that was gained is lost without this one probe.
            with self.prober.until(self.deadline):
                is_taken = trying.confirmed and search.take(trying.best)
        search.minimal = is_taken and trying.minimal
        return is_taken

    def _replace_data(self) -> None:
        """Also when the budget has ended, since a script with real values cannot be published."""
        if self.search and self.subject.privacy.reads_data:
            self.identified = self.search.cut
            deadline = max(self.deadline, time.monotonic() + SECONDS_FOR_DRAWING)
            with noting_an_early_end(self.request, self.notes), self.prober.until(deadline):
                draw_values(self.search)

    def _was_misled_by_luck(self) -> bool:
        if search := self.search:
            seconds = self.prober.answers[search.best.key].report.seconds
            write = partial(self.subject.trial, search.best)
            return turns_out_intermittent(self.prober, write, seconds)
        trial, seconds = self.request.trial, self.request.report.seconds
        is_searched = self.whole is not None and self.failure.reducible
        return is_searched and turns_out_intermittent(self.prober, lambda _: trial, seconds)

    def _conclude(self, finished: bool) -> None:
        search, trial = self.search, self.request.trial
        if search is None:
            self.notes.append(f"not reduced: {NO_GRAPH}")
        stage = self._known_stage()
        if self.request.seconds:
            write = partial(self.subject.trial, search.best) if search else lambda _: trial
            stage, notes = blame(
                self.subject, self.prober, write, search is not None, self.deadline
            )
            self.notes += notes
        elif stage is None:
            self.notes.append(f"{UNKNOWN}: there was no budget to try the stages alone")
        minimal = finished and search is not None and search.minimal
        self.last = replace(self._record(), stage=stage, minimal=minimal, finished=finished)
        self._save(self.last)

    def _handover(self, subject: Any) -> Handover | None:
        whole = self._record(reduced=False)
        if self.search is None:
            return Handover(whole, self.folder)
        graph = subject.needing_code(self.search.best, self.folder)
        return graph and Handover(whole, self.folder, self.last, graph)

    def _improved(self, search: Search, answer: Answer) -> None:
        self.search = search
        self._publish(search.failure, answer.folder)

    def _publish(self, failure: Failure, case_folder: Path | None) -> None:
        self.folder = next_folder(self.request, case_folder)
        program = self.search.best if self.search else None
        self.private = self.subject.write_reproducer(program, failure, self.folder)
        self._save(self._record())

    def _known_stage(self) -> str | None:
        """`run` is no stage of a compiler. Which one is at fault there, only probes can tell."""
        stage = self.failure.signature.stage
        return None if stage == "run" else stage

    def _record(self, reduced: bool = True) -> Reproducer:
        search, signature = self.search if reduced else None, self.failure.signature
        failure, cut = (search.failure, search.cut) if search else (self.failure, None)
        ops = cut.program.every_op if cut else ()
        drawn = cut or self.whole
        notes = [*self.notes, *([] if search else self.unreduced_notes), *self.subject.notes]
        record = Reproducer(
            failure,
            self._known_stage(),
            identity(self.request.trial, signature, cut and (self.identified or cut)),
            evidence(failure),
            unreduced_identity=identity(self.request.trial, signature, None),
            constants=self.constants if search else "",
            ops_before=self.subject.operators,
            operators=cut.program.operators if cut else None,
            input_elements=cut.program.elements if cut else None,
            source=tuple(dict.fromkeys(op.source for op in ops if op.source)),
            modules=tuple(dict.fromkeys(op.module for op in ops if op.module)),
            graph=tuple(_nodes(drawn)) if drawn else (UNDRAWN,),
            searched=self.request.seconds is not None and self.failure.kind != "parse",
            intermittent=self.prober.intermittent,
            probes=self.prober.count,
            seconds=time.monotonic() - self.started,
            notes=tuple(dict.fromkeys((*notes, *self.prober.notes()))),
            reads_data=self.subject.privacy.reads_data,
        )
        return with_script(record, failure, self.private)

    def _save(self, record: Reproducer) -> None:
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

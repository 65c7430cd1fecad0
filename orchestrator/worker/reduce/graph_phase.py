"""The part of a reduction that cuts the case's graph of operators."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial

from orchestrator.model.reproducers import Node
from orchestrator.worker.compilers.graphs import type_text
from orchestrator.worker.programs.cuts import Cutter
from orchestrator.worker.programs.program import short_names
from orchestrator.worker.reduce import slowdown
from orchestrator.worker.reduce.constants import needed_constants
from orchestrator.worker.reduce.flakiness import turns_out_intermittent
from orchestrator.worker.reduce.identity import identity
from orchestrator.worker.reduce.passes import leads, shrink
from orchestrator.worker.reduce.passes.drawn_values import draw_values
from orchestrator.worker.reduce.passes.guesses import guess
from orchestrator.worker.reduce.probes import Answer, OutOfTime
from orchestrator.worker.reduce.progress import NO_GRAPH, Progress
from orchestrator.worker.reduce.search import Search
from orchestrator.worker.reduce.source_phase import GraphOutcome

SECONDS_FOR_DRAWING = 30  # at least. The lane grants twice as much beyond the budget


class GraphPhase:
    def __init__(self, progress: Progress) -> None:
        self.progress, self.request, self.prober = progress, progress.request, progress.prober
        assert self.request.report.failure
        self.subject, self.failure = progress.subject, self.request.report.failure
        self.search: Search | None = None  # once a graph has shown the bug
        self.unreduced = progress.record
        self.has_graph = self.is_identified = False
        self.constants = ""

    def run(self) -> bool:
        """False if it was ended early."""
        finished = self.progress.attempt(self._reduce_steadily)
        # Also when the budget has ended, since a script with real values cannot be published.
        if self.search and self.subject.privacy.reads_data:
            self.is_identified = True  # a bug's id must not depend on what we draw
            deadline = max(self.progress.deadline, time.monotonic() + SECONDS_FOR_DRAWING)
            with self.prober.until(deadline):
                self.progress.attempt(partial(draw_values, self.search))
        return finished

    def conclude(self, finished: bool) -> None:
        if (search := self.search) is None:
            self.progress.notes.append(f"not reduced: {NO_GRAPH}")
        self.progress.conclude(
            partial(self.subject.trial, search.best) if search else None,
            is_graph=search is not None,
            ops_before=self.subject.operators,
            constants=self.constants if search else "",
            minimal=finished and search is not None and search.minimal,
            finished=finished,
        )

    def left_for_source(self) -> GraphOutcome | None:
        """None if the reduced graph needs nothing of the case's source."""
        progress, graph = self.progress, None
        if self.search:
            graph = self.subject.needing_code(self.search.best, progress.folder)
            if graph is None:
                return None
        progress.update(ops_before=self.subject.operators)
        return GraphOutcome(
            replace(self.unreduced, ops_before=self.subject.operators),
            progress.record,
            progress.folder,
            graph,
            progress.every_note(),
            self.prober.count,
            self.prober.intermittent,
        )

    def _reduce_steadily(self) -> None:
        self._reduce()
        if self._was_misled_by_luck():
            self._reduce()

    def _reduce(self) -> None:
        if not self.request.seconds:
            raise OutOfTime
        for number, program in enumerate(self.subject.programs()):
            if (flow := self.subject.flow(program)) is None:
                continue
            if not self.has_graph:
                self.progress.update(graph=_nodes(Cutter(program, flow)))
                self.has_graph, self.unreduced = True, self.progress.record
            if not self.failure.reducible:
                return
            search = Search(self.subject, self.prober, (program, flow), self.failure, self._publish)
            if self.failure.overruns:
                if slowdown.narrow(search, self.progress.notes):
                    return
                continue
            # Once one graph has let us down, the next has to show the bug before it is guessed at.
            if number and not search.confirm():
                continue
            is_located = leads.follow(search, self.request.report.leads)
            if number == 0 and self._shrunk_quickly(search, is_located):
                return
            if not is_located:
                guess(search, self.request)
            if search.confirm():
                shrink(search)
                self.constants = needed_constants(search)
                return

    def _shrunk_quickly(self, search: Search, is_located: bool) -> bool:
        """On the compiler's quicker backend, if the real one then shows the bug in what is left."""
        quicker = self.subject.quicker_backend()
        if quicker is None or self.prober.intermittent:
            return False
        trying = Search(self.subject, self.prober, (search.best, search.flow), self.failure)
        self.prober.use(quicker)
        try:
            if trying.confirm():
                if not is_located:
                    guess(trying, self.request)
                shrink(trying)
                self.constants = needed_constants(trying)
        finally:
            self.prober.use(None)
            # Also when the time is up: all that was gained is lost without this one probe.
            with self.prober.until(self.progress.deadline):
                is_taken = trying.confirmed and search.take(trying.best)
        search.minimal = is_taken and trying.minimal
        return is_taken

    def _was_misled_by_luck(self) -> bool:
        """A bug that comes and goes makes good cuts look bad, unless each is tried again."""
        if search := self.search:
            seconds = self.prober.answers[search.best.key].report.seconds
            write = partial(self.subject.trial, search.best)
            return turns_out_intermittent(self.prober, write, seconds)
        trial, seconds = self.request.trial, self.request.report.seconds
        is_searched = self.has_graph and self.failure.reducible
        return is_searched and turns_out_intermittent(self.prober, lambda _: trial, seconds)

    def _publish(self, search: Search, answer: Answer) -> None:
        self.search, program, bug = search, search.best, self.progress.record.identity
        if not self.is_identified:
            bug = identity(self.request.trial, self.failure.signature, search.cut)
        self.progress.publish(
            partial(self.subject.write_reproducer, program),
            search.failure,
            answer.folder,
            identity=bug,
            constants=self.constants,
            ops_before=self.subject.operators,
            operators=program.operators,
            input_elements=program.elements,
            source=tuple(dict.fromkeys(op.source for op in program.every_op if op.source)),
            modules=tuple(dict.fromkeys(op.module for op in program.every_op if op.module)),
            graph=_nodes(search.cut),
            notes=(),
        )


def _nodes(cut: Cutter) -> tuple[Node, ...]:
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
    return (*nodes, Node("(output)", "output", "output", inputs=results))

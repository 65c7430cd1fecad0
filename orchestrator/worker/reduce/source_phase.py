"""The part of a reduction that cuts Python source. Its process must never have loaded the case."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator.model.reproducers import Reproducer
from orchestrator.model.syntax_trees import number
from orchestrator.worker.programs.code.code import Code
from orchestrator.worker.programs.subject import CodeSubject, Trace
from orchestrator.worker.reduce.code_passes import shrink_code
from orchestrator.worker.reduce.probes import Answer
from orchestrator.worker.reduce.progress import NO_GRAPH, Progress
from orchestrator.worker.reduce.search import CodeSearch
from orchestrator.worker.scripts.inlining import CannotInline

MOST_SOURCE_LINES = 12


@dataclass(frozen=True)
class GraphOutcome:
    """Where the search of graphs ended, in another process."""

    unreduced: Reproducer
    newest: Reproducer
    folder: Path
    graph: Any  # for `Subject.around`. None if no graph showed the bug
    notes: list[str]
    probes: int
    intermittent: bool


def reduce_source(progress: Progress, given: GraphOutcome) -> None:
    """`progress` is as it was before the search of graphs."""
    progress.record, progress.folder, progress.notes = given.newest, given.folder, given.notes
    prober = progress.prober
    prober.count, prober.intermittent, prober.prefix = given.probes, given.intermittent, "code-"
    SourcePhase(progress, given).run()


class SourcePhase:
    def __init__(self, progress: Progress, given: GraphOutcome) -> None:
        self.progress, self.subject, self.given = progress, progress.subject, given
        self.search: CodeSearch | None = None  # of the whole source, once that shows the bug
        self.published: Code | None = None
        self.before: Trace | None = None

    def run(self) -> None:
        finished = self.progress.attempt(self._reduce)
        search, code = self.search, self.published
        if self.given.graph and not search:  # the graph's conclusion stands
            self.progress.update(finished=self.progress.record.finished and finished)
            return
        self.progress.conclude(
            partial(search.subject.trial, code) if search and code else None,
            is_graph=False,
            minimal=finished and bool(search and search.minimal and search.best is code),
            finished=finished,
        )

    def _reduce(self) -> None:
        if not (self.given.graph and self._cut_around_the_graph()):
            self._cut_the_whole()

    def _cut_around_the_graph(self) -> bool:
        """False if the graph needs more of the case than its settings and operators."""
        search = self._search(self.subject.around(self.given.graph), self._publish)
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
        notes = self.progress.notes
        if (search := self._search(self.subject.whole_code(), self._publish_whole)) is None:
            notes.append("the source was not reduced, since it does not run as one module")
            return
        self.before = search.subject.trace(search.best, self.given.unreduced.failure)
        self._shorten_the_pipeline(search)
        if search.confirm():
            shrink_code(search)
        else:
            notes.append("the source was not reduced, since as one module it hides the bug")

    def _search(
        self, subject: CodeSubject | None, improved: Callable[[CodeSearch, Answer], None]
    ) -> CodeSearch | None:
        if subject is None or (run := subject.flow(code := subject.start())) is None:
            return None
        progress = self.progress
        return CodeSearch(subject, progress.prober, (code, run), progress.record.failure, improved)

    def _shorten_the_pipeline(self, search: CodeSearch) -> None:
        """A bug of Dynamo's shows without the later stages, which take most of a probe's time."""
        subject, whole = search.subject, search.subject.backend
        for backend in self.subject.shorter_backends():
            subject.backend = backend
            if search.peek(search.best).shows:
                return
            del self.progress.prober.answers[search.best.key]
        subject.backend = whole

    def _publish_whole(self, search: CodeSearch, answer: Answer) -> None:
        """Nothing that was learnt of a graph holds for the source, its id included."""
        whole, trace = self.given.unreduced, search.subject.trace(search.best, search.failure)
        facts = vars(whole) | {
            "ops_before": len(self.before.operators) if self.before else whole.ops_before,
            "operators": trace.operators if trace else (),
            "input_elements": trace.input_elements if trace else None,
            "source": search.best.origins[:MOST_SOURCE_LINES],
            "graph": trace.nodes if trace else whole.graph,
            "notes": (f"{NO_GRAPH}, so the case's Python source was reduced",),
        }
        del facts["failure"]
        self._publish(search, answer, **facts)
        if self.published is search.best:
            self.search = search

    def _publish(self, search: CodeSearch, answer: Answer, **facts: Any) -> None:
        # A later cut may be one that a script can express again.
        with suppress(CannotInline):
            write = partial(search.subject.write_reproducer, search.best)
            self.progress.publish(write, search.failure, answer.folder, **facts)
            self.published = search.best

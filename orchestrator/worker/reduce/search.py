"""The one object that owns the best candidate so far. A pass only proposes candidates to it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from orchestrator.model.kernel_inputs import KernelInput
from orchestrator.model.reports import Failure
from orchestrator.worker.programs.code.code import Code
from orchestrator.worker.programs.cuts import Cutter
from orchestrator.worker.programs.program import Flow, Program, leaves_of
from orchestrator.worker.programs.subject import CodeSubject, EagerRun, Subject
from orchestrator.worker.programs.tensors import has_only_finite, is_dense
from orchestrator.worker.reduce.probes import Answer, Prober, Question

Edit = Callable[[], Program | None]  # reads `search.best` when it is called, not before
Candidate = TypeVar("Candidate", Program, Code, KernelInput)
Values = TypeVar("Values")  # what eager makes of a candidate
MOST_KEPT_FLOWS = 16
AHEAD_FOR_A_CORE = 3


class SearchOf(Generic[Candidate, Values]):
    """Until `confirmed`, the best candidate is the whole case, which no probe has tried."""

    def __init__(
        self,
        subject: Any,
        prober: Prober,
        start: tuple[Candidate, Values],
        failure: Failure,
        improved: Callable[[Any, Answer], None] = lambda search, answer: None,
    ) -> None:
        self.subject, self.prober, self.improved = subject, prober, improved
        self.best: Candidate = start[0]
        self.flow, self.failure = start[1], failure
        self.confirmed = self.minimal = False

    def try_any(self, candidates: Iterable[Candidate | None]) -> bool:
        """Takes the first candidate that is smaller, valid, and shows the same bug."""
        return self._first(candidates) is not None

    def sweep(self, edits: Sequence[Callable[[], Candidate | None]]) -> bool:
        """Tries each edit once, on what the edits before it have left."""
        start = self.best
        while (taken := self._first(edit() for edit in edits)) is not None:
            edits = edits[taken + 1 :]
        return self.best is not start

    def confirm(self) -> bool:
        return self.confirmed or self.take(self.best)

    def take(self, candidate: Candidate) -> bool:
        """If it shows the bug, whatever its size."""
        return self._first([candidate], any_size=True) is not None

    def peek(self, candidate: Candidate) -> Answer:
        """Asks about a candidate without taking it."""
        return self.prober.ask(*self._question(candidate))

    def has_nan(self, flow: Values) -> bool:
        raise NotImplementedError

    def _first(self, candidates: Iterable[Candidate | None], any_size: bool = False) -> int | None:
        if (found := self._first_showing(candidates, any_size)) is None:
            return None
        index, self.best, flow, answer = found
        assert answer.report.failure
        self.failure, self.confirmed = answer.report.failure, True
        self.flow = self._values_of(self.best) if flow is None else flow
        self.improved(self, answer)
        return index

    def _first_showing(
        self, candidates: Iterable[Candidate | None], any_size: bool = False
    ) -> tuple[int, Candidate, Values | None, Answer] | None:
        offered: dict[int, Candidate] = {}
        flows: dict[int, Values] = {}

        def question(index: int, candidate: Candidate | None) -> Question | None:
            self.prober.keep_time()
            if candidate is None or not (any_size or candidate.size < self.best.size):
                return None
            known = self.prober.answers.get(candidate.key)
            flow = None if known and not known.shows else self._values_of(candidate)
            # A new NaN or infinity would invite another bug with the same signature.
            if flow is None or (self.failure.kind == "compute" and self._has_new_nan(flow)):
                return None
            # A flow holds every value of a graph, and can be computed again.
            for stale in [key for key in flows if key < index - MOST_KEPT_FLOWS]:
                del flows[stale]
            offered[index], flows[index] = candidate, flow
            return self._question(candidate)

        found = self.prober.first_showing(question(*pair) for pair in enumerate(candidates))
        return found and (found[0], offered[found[0]], flows.get(found[0]), found[1])

    def _values_of(self, candidate: Candidate) -> Any:
        """None if it is invalid."""
        return self.subject.flow(candidate)

    def _question(self, candidate: Candidate) -> Question:
        return candidate.key, partial(self.subject.trial, candidate)

    def _has_new_nan(self, flow: Values) -> bool:
        return self.has_nan(flow) and not self.has_nan(self.flow)


class Search(SearchOf[Program, Flow]):
    """Over a graph."""

    subject: Subject
    _cut: Cutter | None = None

    @property
    def cut(self) -> Cutter:
        if self._cut is None or self._cut.program is not self.best:
            self._cut = Cutter(self.best, self.flow or [])
        return self._cut

    def has_nan(self, flow: Flow) -> bool:
        return _has_nan(flow or [])

    def ask_ahead(self, passes: Sequence[Callable[[Search], None]]) -> None:
        """Has idle cores answer what these would ask in turn, if each candidate lost the bug."""
        if (width := self.prober.width()) > 1:
            scout = Scout(self, AHEAD_FOR_A_CORE * width)
            with suppress(SeenEnough):
                for step in passes:
                    step(scout)
            self._first_showing(scout.unanswered)


class SeenEnough(Exception):
    pass


class Scout(Search):
    """Notes the candidates of a pass, and probes none."""

    def __init__(self, search: Search, most: int) -> None:
        super().__init__(search.subject, search.prober, (search.best, search.flow), search.failure)
        self.most = most
        self.unanswered: list[Program] = []

    def ask_ahead(self, passes: Sequence[Callable[[Search], None]]) -> None:
        pass

    def _first(self, candidates: Iterable[Program | None], any_size: bool = False) -> None:
        for candidate in (x for x in candidates if x and x.size < self.best.size):
            self.prober.keep_time()
            known = self.prober.answers.get(candidate.key)
            self.unanswered += [] if known else [candidate]
            if (known and known.shows) or len(self.unanswered) == self.most:
                raise SeenEnough


class CodeSearch(SearchOf[Code, EagerRun]):
    """Over Python source."""

    subject: CodeSubject

    def has_nan(self, flow: EagerRun) -> bool:
        return flow.has_nan


def _has_nan(flow: Flow) -> bool:
    values = leaves_of([list(call.values()) for call in flow])
    floats = (x for x in values if is_dense(x) and x.is_floating_point())
    return not all(has_only_finite(x) for x in floats if x.numel() < 2**20)

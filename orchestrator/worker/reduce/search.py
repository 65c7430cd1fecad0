"""The one object that owns the best program so far. A pass only proposes candidates to it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import torch

from orchestrator.shared.protocol import Failure
from orchestrator.worker.programs.cuts import Cutter
from orchestrator.worker.programs.program import Flow, Program, leaves_of
from orchestrator.worker.programs.subject import Subject
from orchestrator.worker.reduce.probes import Answer, Prober, Question

Edit = Callable[[], Program | None]  # reads `search.best` when it is called, not before


class Search:
    """Until `confirmed`, the best program is a whole graph that no probe has tried."""

    def __init__(
        self,
        subject: Subject,
        prober: Prober,
        start: Cutter,
        failure: Failure,
        improved: Callable[[Search, Answer], None],
    ) -> None:
        self.subject, self.prober, self.improved = subject, prober, improved
        self.cut, self.failure = start, failure
        self.confirmed = self.minimal = False

    @property
    def best(self) -> Program:
        return self.cut.program

    def try_any(self, candidates: Iterable[Program | None]) -> bool:
        """Takes the first candidate that is smaller, valid, and shows the same bug."""
        return self._first(candidates) is not None

    def sweep(self, edits: Sequence[Edit]) -> bool:
        """Tries each edit once, on what the edits before it have left."""
        start = self.best
        while (taken := self._first(edit() for edit in edits)) is not None:
            edits = edits[taken + 1 :]
        return self.best is not start

    def confirm(self) -> bool:
        if not self.confirmed:
            self._first([self.best], any_size=True)
        return self.confirmed

    def peek(self, candidate: Program) -> Answer:
        """Asks about a program without taking it."""
        return self.prober.ask(*self._question(candidate))

    def _first(self, candidates: Iterable[Program | None], any_size: bool = False) -> int | None:
        offered: dict[int, Cutter] = {}

        def question(index: int, candidate: Program | None) -> Question | None:
            if candidate is None or not (any_size or candidate.size < self.best.size):
                return None
            known = self.prober.answers.get(candidate.key)
            flow = None if known and not known.shows else self.subject.flow(candidate)
            # A new NaN or infinity would invite another bug with the same signature.
            if flow is None or (self.failure.kind == "compute" and self._has_new_nan(flow)):
                return None
            for stale in [key for key in offered if key < index - 16]:
                offered[stale] = Cutter(offered[stale].program, [])
            offered[index] = Cutter(candidate, flow)
            return self._question(candidate)

        found = self.prober.first_showing(question(*pair) for pair in enumerate(candidates))
        if found is None:
            return None
        index, answer = found
        assert answer.report.failure
        self.cut, self.failure, self.confirmed = offered[index], answer.report.failure, True
        self.cut.flow = self.cut.flow or self.subject.flow(self.best) or []
        self.improved(self, answer)
        return index

    def _question(self, candidate: Program) -> Question:
        return candidate.key, partial(self.subject.trial, candidate)

    def _has_new_nan(self, flow: Flow) -> bool:
        return _has_nan(flow) and not _has_nan(self.cut.flow)


def _has_nan(flow: Flow) -> bool:
    values = (x for x in leaves_of([list(call.values()) for call in flow]) if torch.is_tensor(x))
    floats = (x for x in values if x.is_floating_point() and x.layout == torch.strided)
    return any(not x.isfinite().all() for x in floats if x.numel() < 2**20)

"""Compile one case without some parts, each time in a child of its own."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.model.blame import Part
from orchestrator.model.reports import Report
from orchestrator.model.requests import Reduce, RunTrial
from orchestrator.model.trials import Trial
from orchestrator.worker import trial
from orchestrator.worker.reduce.culprit_search import Names, Outcome
from orchestrator.worker.reduce.probes import Answer, Pending, Prober, Question

_NUMBERS = itertools.count()


class DisablingProber(Prober):
    """Wants a probe to pass. The original test keeps all of its checks, and its time limit."""

    def __init__(self, request: Reduce, case: Trial, deadline: float) -> None:
        assert request.report.failure
        super().__init__(request, request.report.failure.signature, deadline)
        self.case, self.prefix = case, f"culprit{next(_NUMBERS)}-"
        self.is_original = case == request.trial
        self.met: dict[str, Part] = {}

    def outcome(self, names: Names, traced: bool = True) -> Outcome:
        answer = self.ask(*self._question(names, traced))
        self.met = {part.name: part for part in answer.report.parts} | self.met
        return Outcome(answer.shows, super().wanted(answer.report), answer.report.parts)

    def first_passing(self, candidates: Sequence[Names]) -> Names | None:
        found = self.first_showing(map(self._question, candidates))
        return candidates[found[0]] if found else None

    def start_with(self, report: Report) -> None:
        """Another prober has run this case, traced and with nothing switched off."""
        self.answers[self._question(())[0]] = Answer(report, self.wanted(report))

    def wanted(self, report: Report) -> bool:
        return not (report.failure or report.skipped)

    def examine(self, probe: Trial, folder: Path) -> None:
        if self.is_original:
            self.launch(trial.probe_request(probe, folder))
        else:
            super().examine(probe, folder)

    def _hangs(self, pending: Pending) -> bool:
        # A sound run of the whole model may take longer than a reduced one is given.
        is_proof = self.is_original and pending.key.startswith("False")
        return not is_proof and super()._hangs(pending)

    def _question(self, names: Names, traced: bool = True) -> Question:
        own = self.case.backend
        backend = replace(own, disable=(*own.disable, *sorted(names)), traced=traced)
        return f"{traced} {sorted(names)}", lambda _: replace(self.case, backend=backend)


class DumpingProber(Prober):
    """Wants the bug to show, and keeps what each stage made."""

    def launch(self, request: RunTrial) -> None:
        super().launch(replace(request, diagnostics="always", expect_failure=True))

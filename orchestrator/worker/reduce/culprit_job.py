"""After a reduction: find the culprit on the reduced case, and prove it on the original test."""

from __future__ import annotations

import pickle
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.model.blame import Blame, Part
from orchestrator.model.requests import BLAME, DIAGNOSTICS, WRITTEN, Reduce
from orchestrator.model.trials import Trial
from orchestrator.worker.compilers import compiler_class
from orchestrator.worker.journal import save
from orchestrator.worker.processes.children import result_of
from orchestrator.worker.reduce import cause
from orchestrator.worker.reduce.blame import REDUCED_CASE, ReducedCase
from orchestrator.worker.reduce.culprit_probes import DisablingProber, DumpingProber
from orchestrator.worker.reduce.culprit_search import CulpritSearch, Names
from orchestrator.worker.reduce.narrowing import for_reduction
from orchestrator.worker.reduce.probes import OutOfTime, Prober

ANOTHER_BUG = "the reduced case still fails without the culprit, so its script may show another bug"


def run(request: Reduce) -> None:
    if (path := Path(request.scratch, REDUCED_CASE)).exists():
        CulpritJob(for_reduction(request), pickle.loads(path.read_bytes())).run()


class CulpritJob:
    def __init__(self, request: Reduce, given: ReducedCase) -> None:
        assert request.report.failure
        self.request, self.given = request, given
        self.signature, self.scratch = request.report.failure.signature, Path(request.scratch)
        self.started = time.monotonic()
        self.deadline = self.started + (request.seconds or 0)
        self.probers: list[Prober] = []
        self.original = self._disabling(request.trial)
        self.reduced: DisablingProber | None = None  # through every stage, if the search had fewer
        self.blame = Blame()
        # Whether its graphs may be shown. A compiler may print small weights in them.
        self.may_quote = given.is_graph or not given.reads_data

    def run(self) -> None:
        try:
            self._seek()
        except OutOfTime:
            self._record(notes=("the budget ended the search for a culprit",))
        self._record()

    def _seek(self) -> None:
        case = self._smallest_showing()
        self.may_quote &= not (case is self.original and self.given.reads_data)
        # A planted fault is no part's.
        if self.request.trial.fault:
            return
        if not (start := case.outcome(())).unchanged:
            self._record(notes=("no culprit was sought, since the failure did not show again",))
            return
        if (names := CulpritSearch(case).run()) is None:
            self._name_handlers(cause.handlers(start.parts))
            return
        parts = [case.met[name] for name in names]
        self._record(
            parts=tuple(parts),
            **self._causes(parts),
            diff=cause.diff_of(parts, start.parts, case.outcome(names).parts),
        )
        if culprit := names if case is self.original else self._passing_the_original(names):
            met = (self.reduced.met if self.reduced else {}) | self.original.met | case.met
            self._record(culprit=culprit, parts=tuple(met[name] for name in culprit))
            self._record(python=self._workaround(culprit))
            if not set(names) <= set(culprit):
                self._record(diff="")  # it shows the work of parts that are not at fault
                if not case.outcome(culprit).passes:
                    self._record(notes=(ANOTHER_BUG,))
        else:
            said = f"without {', '.join(names)} the reduced case passes, but not the original test"
            self._record(notes=(said,))

    def _smallest_showing(self) -> DisablingProber:
        """The reduced case may lean on something that the original does as it loads."""
        reduced, stop = self.given.trial, self.given.stop
        whole = replace(reduced.backend, stop=self.request.trial.backend.stop)
        dumping = DumpingProber(self.request, self.signature, self.deadline)
        dumping.prefix = "dumping-"
        self.probers.append(dumping)
        answer = dumping.ask("", lambda _: replace(reduced, backend=replace(whole, traced=True)))
        if not (answer.shows and answer.folder):
            return self.original
        written = answer.folder.with_name(WRITTEN)
        if self.may_quote and written.exists() and reduced != self.request.trial:
            written.rename(self.scratch / DIAGNOSTICS)
        shortest = replace(reduced, backend=replace(whole, stop=stop))
        # A pipeline that ends where nothing can run could never be seen to pass.
        if self.signature.stage != "run":
            shortest = replace(reduced, backend=whole)
        case = self.original if shortest == self.request.trial else self._disabling(shortest)
        if shortest.backend == whole:
            case.start_with(answer.report)
        elif reduced != self.request.trial:
            self.reduced = self._disabling(replace(reduced, backend=whole))
        return case

    def _passing_the_original(self, names: Names) -> Names | None:
        # A later stage may have the same bug, as a lowering may in place of a decomposition.
        # The reduced case tells that sooner than the original.
        more = CulpritSearch(self.reduced, names).run() if self.reduced else None
        for tried in filter(None, (more, names)):
            if self.original.outcome(tried, traced=False).passes:
                return tried
        # It has a second bug or a second way to the same, or cannot do without those parts.
        return CulpritSearch(self.original, names).run() or CulpritSearch(self.original).run()

    def _name_handlers(self, parts: list[Part]) -> None:
        imported = next((part.after for part in parts if part.after), "")
        self._record(
            parts=tuple(parts[: cause.MOST_HANDLERS]),
            **self._causes(parts),
            imported=cause.shortened(imported.splitlines(), cause.MOST_IMPORTED_LINES),
        )

    def _causes(self, parts: list[Part]) -> dict[str, str]:
        facts = self.request.trial.backend.compiler, self.signature, parts
        return {"cause": cause.cause_of(*facts), "exact_cause": cause.exact_cause(*facts)}

    def _workaround(self, culprit: Names) -> str:
        """In a child, since a compiler may be the user's own code."""
        trial, backend = self.request.trial, self.request.trial.backend

        def write() -> str:
            return compiler_class(backend.compiler)(backend).workaround(
                (*backend.disable, *culprit)
            )

        text, ended = result_of(write, trial.timeout, trial.memory)
        if text is None:
            self._record(notes=(f"the workaround could not be written: {ended.log[-500:]}",))
        return text or ""

    def _disabling(self, case: Trial) -> DisablingProber:
        self.probers.append(prober := DisablingProber(self.request, case, self.deadline))
        return prober

    def _record(self, **news: Any) -> None:
        if not self.may_quote:
            news |= {"diff": "", "imported": ""}
        probes, seconds = sum(x.count for x in self.probers), time.monotonic() - self.started
        self.blame = replace(self.blame, probes=probes, seconds=round(seconds, 3), **news)
        save(self.scratch / BLAME, self.blame)

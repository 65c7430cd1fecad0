"""After a reduction: find the culprit on the reduced case, and prove it on the original test."""

from __future__ import annotations

import pickle
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.shared.blame import Blame, Part
from orchestrator.shared.protocol import BLAME, DIAGNOSTICS, WRITTEN, Reduce, Trial
from orchestrator.worker.compilers import compiler_class
from orchestrator.worker.journal import save
from orchestrator.worker.processes.children import Child
from orchestrator.worker.reduce import cause
from orchestrator.worker.reduce.blame import SUSPECTS, Suspects
from orchestrator.worker.reduce.culprit_probes import Menders, Witness
from orchestrator.worker.reduce.culprit_search import CulpritSearch, Names
from orchestrator.worker.reduce.narrowing import for_reduction
from orchestrator.worker.reduce.probes import OutOfTime, Prober


def run(request: Reduce) -> None:
    if (path := Path(request.scratch, SUSPECTS)).exists():
        CulpritJob(for_reduction(request), pickle.loads(path.read_bytes())).run()


class CulpritJob:
    def __init__(self, request: Reduce, suspects: Suspects) -> None:
        assert request.report.failure
        self.request, self.suspects = request, suspects
        self.signature, self.scratch = request.report.failure.signature, Path(request.scratch)
        self.started = time.monotonic()
        self.deadline = self.started + (request.seconds or 0)
        self.probers: list[Prober] = []
        self.original = self._menders(request.trial)
        self.reduced: Menders | None = None  # through every stage, if the search had fewer
        self.blame = Blame()
        # Whether its graphs may be shown. A compiler may print small weights in them.
        self.may_quote = suspects.is_graph or not suspects.reads_data

    def run(self) -> None:
        try:
            self._seek()
        except OutOfTime:
            self._say(notes=("the budget ended the search for a culprit",))
        self._say()

    def _seek(self) -> None:
        case = self._smallest_showing()
        self.may_quote &= not (case is self.original and self.suspects.reads_data)
        # A planted fault is no part's.
        if self.request.trial.fault:
            return
        if not (start := case.outcome(())).unchanged:
            self._say(notes=("no culprit was sought, since the failure did not show again",))
            return
        if (names := CulpritSearch(case).run()) is None:
            self._name_handlers(cause.handlers(start.parts))
            return
        parts = [case.met[name] for name in names]
        self._say(
            parts=tuple(parts),
            cause=cause.cause_of(self._compiler(), self.signature, parts),
            diff=cause.diff_of(parts, start.parts, case.outcome(names).parts),
        )
        if culprit := names if case is self.original else self._mending_the_original(names):
            met = (self.reduced.met if self.reduced else {}) | self.original.met | case.met
            self._say(culprit=culprit, parts=tuple(met[name] for name in culprit))
            self._say(python=self._workaround(culprit))
        else:
            said = f"without {', '.join(names)} the reduced case passes, but not the original test"
            self._say(notes=(said,))

    def _smallest_showing(self) -> Menders:
        """The reduced case may lean on something that the original does as it loads."""
        reduced, stop = self.suspects.reduced, self.suspects.stop
        whole = replace(reduced.backend, stop=self.request.trial.backend.stop)
        witness = Witness(self.request, self.signature, self.deadline)
        witness.prefix = "witness-"
        self.probers.append(witness)
        answer = witness.ask("", lambda _: replace(reduced, backend=replace(whole, traced=True)))
        if not (answer.shows and answer.folder):
            return self.original
        written = answer.folder.with_name(WRITTEN)
        if self.may_quote and written.exists() and reduced != self.request.trial:
            written.rename(self.scratch / DIAGNOSTICS)
        shortest = replace(reduced, backend=replace(whole, stop=stop))
        # A pipeline that ends where nothing can run could never be seen to pass.
        if self.signature.stage != "run":
            shortest = replace(reduced, backend=whole)
        case = self.original if shortest == self.request.trial else self._menders(shortest)
        if shortest.backend == whole:
            case.start_with(answer.report)
        elif reduced != self.request.trial:
            self.reduced = self._menders(replace(reduced, backend=whole))
        return case

    def _mending_the_original(self, names: Names) -> Names | None:
        if self.original.outcome(names, traced=False).mended:
            return names
        # A later stage may have the same bug, as a lowering may in place of a decomposition.
        more = self.reduced and CulpritSearch(self.reduced, names).run()
        if more and self.original.outcome(more, traced=False).mended:
            return more
        # It has a second bug or a second way to the same, or cannot do without those parts.
        return CulpritSearch(self.original, names).run() or CulpritSearch(self.original).run()

    def _name_handlers(self, parts: list[Part]) -> None:
        imported = next((part.after for part in parts if part.after), "")
        self._say(
            parts=tuple(parts[: cause.MOST_HANDLERS]),
            cause=cause.cause_of(self._compiler(), self.signature, parts),
            imported=cause.shortened(imported.splitlines(), cause.MOST_IMPORTED_LINES),
        )

    def _compiler(self) -> str:
        return self.request.trial.backend.compiler

    def _workaround(self, culprit: Names) -> str:
        """In a child, since a compiler may be the user's own code."""
        backend, path = self.request.trial.backend, self.scratch / "workaround"

        def write() -> None:
            names = (*backend.disable, *culprit)
            save(path, compiler_class(backend.compiler)(backend).workaround(names))

        child = Child(write, self.request.trial.timeout, self.request.trial.memory)
        if (ended := child.wait()).status:
            self._say(notes=(f"the workaround could not be written: {ended.log[-500:]}",))
            return ""
        return str(pickle.loads(path.read_bytes()))

    def _menders(self, case: Trial) -> Menders:
        self.probers.append(menders := Menders(self.request, case, self.deadline))
        return menders

    def _say(self, **news: Any) -> None:
        if not self.may_quote:
            news |= {"diff": "", "imported": ""}
        probes, seconds = sum(x.count for x in self.probers), time.monotonic() - self.started
        self.blame = replace(self.blame, probes=probes, seconds=round(seconds, 3), **news)
        save(self.scratch / BLAME, self.blame)

"""Find the first stage at fault in a failure at run time, and say what could not be tried."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from orchestrator.model.trials import Backend, Trial
from orchestrator.worker.journal import save
from orchestrator.worker.programs.subject import Subject
from orchestrator.worker.reduce.probes import OutOfTime, Prober

UNKNOWN = "the stage at fault is not known"
REDUCED_CASE = "reduced_case.pickle"


class ReducedCase(NamedTuple):
    """What a reduction leaves for the search for a culprit."""

    trial: Trial
    reads_data: bool  # the original case does
    is_graph: bool  # it is a graph with values of its own, and none of the case's code
    stop: int | None = None  # the fewest stages that were seen to show the bug


def blame(
    subject: Subject,
    prober: Prober,
    write: Callable[[Path], Trial],
    is_graph: bool,
    deadline: float,
) -> tuple[str | None, list[str]]:
    """The stage, and notes. `write` gives the case to try."""
    reduced = write(Path(tempfile.mkdtemp(prefix="suspect", dir=prober.scratch)))
    given = ReducedCase(reduced, subject.privacy.reads_data, is_graph, reduced.backend.stop)
    save(prober.scratch / REDUCED_CASE, given)
    if prober.signature.stage != "run":
        return prober.signature.stage, []
    prober.deadline = deadline
    hidden: list[str] = []

    def shows(backend: Backend, anyhow: bool = False) -> bool | None:
        """With `anyhow`, any wrong result counts."""
        answer = prober.ask(f"blame {backend!r}", lambda _: replace(reduced, backend=backend))
        failure = answer.report.failure
        if answer.shows and backend.stop:
            save(prober.scratch / REDUCED_CASE, given._replace(stop=backend.stop))
        if answer.shows or (anyhow and failure and failure.kind == "compute"):
            return True
        # Another failure may have come first, so this clears no stage.
        if failure:
            hidden.append(f"{failure.message:.200}")
        return None if failure or answer.report.skipped else False

    try:
        stage = subject.blame(shows)
    except OutOfTime:
        return None, [f"{UNKNOWN}: there was no time to try the stages alone"]
    notes = [f"a shorter pipeline failed otherwise, so it clears no stage: {x}" for x in hidden]
    return stage, notes if stage else [UNKNOWN, *notes]

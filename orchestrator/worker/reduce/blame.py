"""Find the first stage at fault in a failure at run time, and say what could not be tried."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from orchestrator.shared.protocol import Backend, Trial
from orchestrator.worker.programs.subject import Subject
from orchestrator.worker.reduce.probes import OutOfTime, Prober

BLAME_SECONDS = 30
UNKNOWN = "the stage at fault is not known"


def blame(
    subject: Subject, prober: Prober, key: str, write: Callable[[Path], Trial]
) -> tuple[str | None, list[str]]:
    """The stage, and notes. `key` and `write` stand for the case to try."""
    if prober.signature.stage != "run":
        return prober.signature.stage, []
    prober.deadline = max(prober.deadline, time.monotonic() + BLAME_SECONDS)
    hidden: list[str] = []

    def shows(backend: Backend) -> bool | None:
        answer = prober.ask(f"{key} {backend!r}", lambda at: replace(write(at), backend=backend))
        if answer.shows or not (answer.report.skipped or answer.report.failure):
            return answer.shows
        # Another failure may have come first, so this clears no stage.
        if answer.report.failure:
            hidden.append(f"{answer.report.failure.message:.200}")
        return None

    try:
        stage = subject.blame(shows)
    except OutOfTime:
        return None, [f"{UNKNOWN}: there was no time to try the stages alone"]
    return stage, [
        f"a shorter pipeline failed otherwise, so it clears no stage: {x}" for x in hidden
    ]

"""When a built file is wrong, learn from a fresh export whether the file or the compiler is."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from orchestrator import diagnostics
from orchestrator.model.fingerprint import HINT
from orchestrator.model.measures import Budgets
from orchestrator.model.reports import ERRORS, Failure
from orchestrator.model.trials import Variation
from orchestrator.worker.failures import CannotRun, Failed
from orchestrator.worker.judge.examination import Examination

STALE = "{} is stale or was built with other options, since a fresh export of the model is right"
BY_THE_SCRIPT = "a plain export of the model is right, so {} owes this to how it was exported"
QUANTIZED = "{} is quantized, so say with `limits` how much it may lose"
OTHERWISE = "a fresh export does not tell whether {} is stale, since it fails in another way: {}"

Examine = Callable[[Examination], None]


@contextmanager
def against_fresh_export(examination: Examination, examine: Examine) -> Iterator[None]:
    """A bug that a fresh export has too is reduced there, where its graph can be cut."""
    try:
        yield
    except Failed as failed:
        file, failure = examination.compiler.file, failed.failure
        if not file or examination.trial.job.is_probe or failure.kind in (*ERRORS, "check"):
            raise
        journal, loss = examination.journal, examination.compiler.loss
        position, variation = journal.position, journal.report.variation or Variation()
        journal.note_variation(variation)  # which starts the test's time limit anew
        fresh, place = _fresh_failure(examination, examine)
        journal.position = position
        if fresh and (fresh.signature, place) == (failure.signature, position):
            journal.note_variation(replace(variation, rebuilt=True))
            examination.note(f"a fresh export fails as {file.name} does")
            raise
        if fresh:
            hint = OTHERWISE.format(file.name, f"{fresh.message:.200}")
        elif loss and not loss.before:
            hint = QUANTIZED.format(file.name)
        else:
            is_captured = examination.case.defines("is_just_built")
            hint = (BY_THE_SCRIPT if is_captured else STALE).format(file.name)
        told = replace(failure, message=f"{failure.message}{HINT}{hint}", reducible=False)
        raise Failed(told) from failed


def _fresh_failure(of_file: Examination, examine: Examine) -> tuple[Failure | None, object]:
    """With its run and call."""
    trial, journal = of_file.trial, of_file.journal.aside()
    trial = replace(trial, backend=trial.backend.unchecked(), budgets=Budgets(), anchors={})
    try:
        with diagnostics.collect_when(diagnostics.never, nested=True):
            examine(Examination(trial, journal, replace(of_file.case, rebuilt=True)))
    except Failed as failed:
        return failed.failure, journal.position
    except CannotRun as reason:
        return Failed.because("unsupported", None, str(reason)).failure, None
    return None, None

"""Judge a case again with inputs of both signs, and with its constant weights moved."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from orchestrator import diagnostics
from orchestrator.model.trials import Variation
from orchestrator.worker.failures import Failed
from orchestrator.worker.judge.domain import Domain
from orchestrator.worker.judge.examination import Examination
from orchestrator.worker.judge.kernels.examining import run_kernel
from orchestrator.worker.judge.other_sizes import judge_other_sizes
from orchestrator.worker.judge.runs import judge_runs, judge_signed
from orchestrator.worker.judge.verdict import some_of
from orchestrator.worker.portable.unseen import MOVED, MOVED_AND_SIGNED


def run_varied(examination: Examination) -> None:
    trial, journal = examination.trial, examination.journal
    # The test without its planted bug has had these runs.
    if not trial.varied_runs or trial.raises or trial.fault or examination.has_ended:
        return
    # This starts the test's time limit anew, before the first eager run that we add.
    journal.note_variation(Variation())
    journal.position = (0, 0)
    if examination.is_kernel:
        # One that is wrong on its example would be so on most others.
        if not examination.found:
            with journal.step("reference", "parse"):
                constants = _chosen(examination)[0].moved
            with examination.going_on():
                run_kernel(examination, constants)
        return
    with journal.step("reference", "parse"):
        varied, has_both = _chosen(examination)
    journal.note_variation(varied)
    examination.case.signed = varied.signed
    with examination.going_on():
        if varied.signed:
            with _unless_dropped(examination):
                judge_signed(examination)
        judge_other_sizes(examination, varied)
        if varied.moved:
            runs = (MOVED, MOVED_AND_SIGNED) if has_both and examination.has_one_call else (MOVED,)
            with _unless_dropped(examination), _with_moved(examination, varied.moved):
                judge_runs(examination, runs)


def _chosen(examination: Examination) -> tuple[Variation, bool]:
    """What can be varied, and whether weights and inputs can be at once."""
    first, examination.first = examination.first, None
    assert first
    domain = Domain(first, examination.new_model)
    varied = domain.variation(examination.trial.unseen_inputs and not examination.is_kernel)
    if examination.case.has_artifact:
        # A file keeps its weights, and a quantized one is only meant for inputs like its own.
        loss = examination.compiler.loss
        return Variation(signed=() if loss and not loss.before else varied.signed), False
    if domain.left_out:
        names = some_of(domain.left_out)
        examination.note(f"not varied, since the model would leave its domain: {names}")
    return varied, bool(varied.moved and varied.signed) and domain.holds(varied)


@contextmanager
def _unless_dropped(examination: Examination) -> Iterator[None]:
    """Other values may take another branch, which the pipeline's checks were not meant for."""
    try:
        yield
    except Failed as failed:
        if failed.failure.kind not in ("parse", "check", "unsupported"):
            raise
        examination.caveat(f"a varied run was dropped: {failed.failure.message:.200}")


@contextmanager
def _with_moved(examination: Examination, names: tuple[str, ...]) -> Iterator[None]:
    """A last compile. Dumps, golden files and figures stay those of the real weights."""
    journal = examination.journal
    journal.enter("varied")
    examination.case, examination.journal = replace(examination.case, moved=names), journal.aside()
    examination.compiler = examination.compiler.for_other_weights()
    examination.spare_models, examination.compiled = [], {}
    try:
        with diagnostics.collect_when(diagnostics.never, nested=True):
            yield
    finally:
        journal.position = examination.journal.position
        examination.journal = journal

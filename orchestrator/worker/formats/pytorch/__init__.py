"""PyTorch models as cases: a Python file, an exported program, or an item of a source."""

from orchestrator.model.trials import Job, Trial
from orchestrator.worker.accuracy.float_layers import refuse_unknown_layers
from orchestrator.worker.accuracy.limits import broken_limits, joined
from orchestrator.worker.failures import Failed
from orchestrator.worker.formats.pytorch.reduction import PyTorchSubject
from orchestrator.worker.formats.pytorch.staleness import against_fresh_export
from orchestrator.worker.journal import Journal
from orchestrator.worker.judge.examination import Examination
from orchestrator.worker.judge.kernels.examining import as_it_is
from orchestrator.worker.judge.runs import run_as_written
from orchestrator.worker.judge.varied_runs import run_varied
from orchestrator.worker.measuring import recording
from orchestrator.worker.portable.case import Case

subject = PyTorchSubject


def examine(trial: Trial, journal: Journal, case: Case | None = None) -> None:
    examination = Examination(trial, journal, case)
    was_held = trial.fault or trial.job.is_probe  # by the test that this one was made from
    with examination.case.keeping_its_default_device():
        if examination.case.has_kernel and not (examination.is_kernel or was_held):
            _hold_kernel_to_reference(examination)
        with against_fresh_export(examination, _examine):
            _examine(examination)
    recording.hold_to_budgets(trial, journal.report)


def _examine(examination: Examination) -> None:
    trial = examination.trial
    if trial.job is not Job.PROBE:
        refuse_unknown_layers(examination)
    run_as_written(examination)
    # Limits and figures are of the real weights, so they come before the varied runs.
    broken = broken_limits(examination)
    if not (examination.found or broken):
        recording.record(examination)
    run_varied(examination)
    if wrong := examination.conclude():
        raise Failed(joined(wrong, broken) if broken else wrong)
    if broken:
        raise Failed(broken)


def _hold_kernel_to_reference(compiled: Examination) -> None:
    """Before it is compiled. A compiler is then held to the kernel, so each answers for itself."""
    examination = Examination(as_it_is(compiled.trial), compiled.journal, compiled.case)
    run_as_written(examination)
    run_varied(examination)
    if wrong := examination.conclude():
        raise Failed(wrong)
    compiled.journal.note_kernel_inputs(())

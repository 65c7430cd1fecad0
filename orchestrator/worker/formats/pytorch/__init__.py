"""PyTorch models as cases: a Python file, an exported program, or an item of a source."""

from orchestrator.model.trials import Job, Trial
from orchestrator.worker.accuracy.float_layers import refuse_unknown_layers
from orchestrator.worker.accuracy.limits import broken_limits, joined
from orchestrator.worker.failures import Failed
from orchestrator.worker.formats.pytorch.reduction import PyTorchSubject
from orchestrator.worker.formats.pytorch.staleness import against_fresh_export
from orchestrator.worker.journal import Journal
from orchestrator.worker.judge.examination import Examination
from orchestrator.worker.judge.varied_runs import run_varied
from orchestrator.worker.measuring import recording

subject = PyTorchSubject


def examine(trial: Trial, journal: Journal) -> None:
    examination = Examination(trial, journal)
    with against_fresh_export(examination, _examine):
        _examine(examination)
    recording.hold_to_budgets(trial, journal.report)


def _examine(examination: Examination) -> None:
    trial = examination.trial
    if trial.job is not Job.PROBE:
        refuse_unknown_layers(examination)
    examination.run()
    # Limits and figures are of the real weights, so they come before the varied runs.
    broken = broken_limits(examination)
    if not (examination.found or broken):
        recording.record(examination)
    run_varied(examination)
    if wrong := examination.conclude():
        raise Failed(joined(wrong, broken) if broken else wrong)
    if broken:
        raise Failed(broken)

"""PyTorch models as cases: a Python file, an exported program, or an item of a source."""

from orchestrator.shared.protocol import Trial
from orchestrator.worker.accuracy.limits import held_to_limits
from orchestrator.worker.formats.pytorch.reduction import PyTorchSubject
from orchestrator.worker.journal import Journal
from orchestrator.worker.judge.examination import Examination
from orchestrator.worker.measuring import recording

subject = PyTorchSubject


def examine(trial: Trial, journal: Journal) -> None:
    examination = Examination(trial, journal)
    with held_to_limits(examination):
        examination.run()
    recording.record(examination)
    recording.hold_to_budgets(trial, journal.report)

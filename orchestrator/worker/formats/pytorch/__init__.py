"""PyTorch models as cases: a Python file, an exported program, or an item of a source."""

from orchestrator.shared.protocol import Trial
from orchestrator.worker.formats.pytorch.reduction import PyTorchSubject
from orchestrator.worker.journal import Journal
from orchestrator.worker.judge.examination import Examination

subject = PyTorchSubject


def examine(trial: Trial, journal: Journal) -> None:
    Examination(trial, journal).run()

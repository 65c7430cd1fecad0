"""The whole judge as one call in the caller's own process, with no server and no case file."""

from __future__ import annotations

import random
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from orchestrator.model.built_in import BUILT_IN
from orchestrator.model.reports import Report
from orchestrator.model.trials import Backend, CaseRef, Stage, Trial
from orchestrator.worker.failures import CannotRun, Failed
from orchestrator.worker.journal import Journal
from orchestrator.worker.judge.examination import Examination
from orchestrator.worker.judge.varied_runs import run_varied
from orchestrator.worker.portable.case import Case


def judge(definitions: Any, backend: Backend, **settings: Any) -> Report:
    """`definitions` has a case's functions as attributes, and `settings` are a trial's."""
    if backend.compiler in BUILT_IN and not backend.stages:
        backend = replace(backend, stages=tuple(map(Stage, BUILT_IN[backend.compiler].stages)))
    trial = Trial(str(Path.cwd()), CaseRef("python", ""), backend, **settings)
    case = Case(definitions, "case", training=trial.training, device=backend.device)
    python_state = random.getstate()
    # The judge seeds every call, which must not move the caller's own random stream.
    with tempfile.TemporaryDirectory(prefix="regress-") as folder, torch.random.fork_rng():
        journal = Journal(Path(folder))
        try:
            examination = Examination(trial, journal, case)
            examination.run()
            run_varied(examination)
            journal.report.failure = examination.conclude()
        except Failed as failed:
            journal.report.failure = failed.failure
        except CannotRun as reason:
            journal.report.skipped = str(reason)
        finally:
            random.setstate(python_state)
    return journal.report

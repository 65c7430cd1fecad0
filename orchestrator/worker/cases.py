"""Open the case that a trial names."""

from __future__ import annotations

import importlib
from dataclasses import asdict
from pathlib import Path

from orchestrator.model.trials import Trial
from orchestrator.worker.portable.case import Case


def case_file(trial: Trial, scratch: Path) -> Path:
    case = trial.case
    if not case.kind.is_built_in:
        return Path(trial.root, case.location)
    path = scratch / "source" / f"{str(case.item).replace('.', '_')}.py"
    if not path.exists():
        source = f"orchestrator.worker.sources.{case.location}"
        text = case.text or importlib.import_module(source).case_text(case.item)
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return path


def open_case(trial: Trial, scratch: Path, device: str) -> Case:
    settings = {"parameters": trial.case.parameters, "training": trial.training, "device": device}
    return Case.from_file(case_file(trial, scratch), **settings, **asdict(trial.variation))

"""One module for each kind of case, with `examine(trial, journal)` and `subject(request)`."""

from __future__ import annotations

import importlib
from typing import Any

from orchestrator.model.trials import Trial


def format_of(trial: Trial) -> Any:
    return importlib.import_module(f"{__name__}.{trial.case.kind.module}")


def warm_up(compiler: str) -> None:
    """The cases that only this compiler takes."""
    if compiler == "tvm":
        importlib.import_module(f"{__name__}.relax").warm_up()

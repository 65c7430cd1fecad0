"""Compile a case to be called many times, with none of the judge's work between the calls."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from orchestrator.worker.compilers.base import Compiler
from orchestrator.worker.journal import Journal
from orchestrator.worker.judge.observe import Observation, wants_gradients
from orchestrator.worker.portable.case import Case
from orchestrator.worker.portable.stopwatch import Passes


class SilentJournal(Journal):
    """Knows the stage, and writes no file for it: some compilers name one in every call."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.expected = Observation("", {})

    def enter(self, stage: str | None, in_case: bool = False) -> None:
        self.stage = stage


def passes_of(case: Case, model: Any, function: Any) -> Passes:
    backward = torch.is_grad_enabled() and wants_gradients(case.calls()[0], case.training)
    return Passes(function, model, case.calls, backward)


def first_pass(passes: Passes, case: Case, model: Any, compiler: Compiler, folder: Path) -> None:
    """Compiles, and leaves `passes` with the function that a user would call."""
    journal = SilentJournal(folder)
    passes.function = compiler.compile(case, model, journal, False)
    if compiler.compiles_on_first_call:
        for call in passes.calls:
            for tensor, axis, _ in case.dynamic_dimensions(model, call):
                compiler.mark_dynamic(tensor, axis)
    passes.run()
    compiler.after_call(journal)
    if compiler.bare is not None:  # a compiled module has no truth value
        passes.function = compiler.bare

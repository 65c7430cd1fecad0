"""All that a reduction runs in eager: the case, to capture it, and each candidate."""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import torch

from orchestrator.model.requests import Reduce
from orchestrator.model.trials import Trial
from orchestrator.worker import cases, devices
from orchestrator.worker.formats.pytorch.capture import Capture
from orchestrator.worker.portable.case import Case
from orchestrator.worker.programs import evaluate
from orchestrator.worker.programs.program import Flow, Program


@dataclass(frozen=True)
class Captured:
    program: Program | None  # None after the last
    operators: int | None
    obstacles: list[str]


def case_at(file: Path, trial: Trial) -> Case:
    """On the CPU, with the trial's settings. It runs the user's code, so it belongs in a child."""
    torch.set_num_threads(1)  # a fork has none of its parent's threads, and would wait for them
    settings = {"training": trial.training, "autocast": trial.autocast, **asdict(trial.variation)}
    return Case.from_file(file, parameters=trial.case.parameters, **settings)


class Eager:
    def __init__(self, request: Reduce) -> None:
        self.request = request
        self.taken = 0

    def captured(self, number: int) -> Captured:
        """Numbers must rise from call to call."""
        program = next(itertools.islice(self._programs, number - self.taken, None), None)
        self.taken, capture = number + 1, self._capture
        return Captured(program, capture.operators, capture.obstacles)

    def captured_without_gpu(self, number: int) -> Captured | None:
        """None if the case turns out to use one."""
        try:
            with devices.driver_blindfolded():
                found = self.captured(number)
        except Exception:
            if devices.missed_gpu(traceback.format_exc()):
                return None
            raise
        uses_device = found.program and found.program.uses_device
        return None if uses_device or devices.missed_gpu(*found.obstacles) else found

    def flow(self, program: Program) -> Flow | None:
        return evaluate.flow_of(program)

    def refitted(self, program: Program) -> Program | None:
        return evaluate.refitted(program)

    @cached_property
    def case(self) -> Case:
        trial = self.request.trial
        case = cases.open_case(trial, Path(self.request.scratch), trial.backend.device)
        # Probes may be forked from here, and would hang if an operator had run on several threads.
        torch.set_num_threads(1)
        return case

    @cached_property
    def _capture(self) -> Capture:
        trial, failure = self.request.trial, self.request.report.failure
        assert failure
        file = cases.case_file(trial, Path(self.request.scratch))
        # The source of a generated case lies in the scratch folder, and travels in the bundle.
        root = file.parent if trial.case.kind.is_built_in else Path(trial.root)
        return Capture(self.case, failure, str(root), self.request.report.gradients)

    @cached_property
    def _programs(self) -> Iterator[Program]:
        return self._capture.programs()

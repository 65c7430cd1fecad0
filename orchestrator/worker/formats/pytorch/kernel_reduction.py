"""A case's ModelNew as a subject of reduction."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch

from orchestrator.model.device_names import is_cpu
from orchestrator.model.kernel_inputs import KernelInput
from orchestrator.model.privacy import SCRIPT
from orchestrator.model.reports import Failure, Report
from orchestrator.model.trials import Variation
from orchestrator.worker import cases, devices
from orchestrator.worker.failures import native_cause
from orchestrator.worker.formats.pytorch.bundler import Bundler, opening_line
from orchestrator.worker.journal import sudden_end
from orchestrator.worker.judge.kernels.arguments import Arguments
from orchestrator.worker.judge.kernels.check import KernelCheck
from orchestrator.worker.judge.kernels.examining import check_for_probes
from orchestrator.worker.literals import literal
from orchestrator.worker.processes.children import result_of
from orchestrator.worker.scripts.evidence import without_values
from orchestrator.worker.scripts.kernel_script import DATA, KernelScript, Sides
from orchestrator.worker.scripts.layout import LOCAL

FINDING_THE_CASE = """\
# The project's own kernel, if it is at hand, so that this script passes once that is mended.
PROJECT = Path(os.environ.get("REGRESS_PROJECT", ".")).resolve()
ROOT = PROJECT if (PROJECT / {path}).exists() else HERE / "{local}"
os.chdir(ROOT)
sys.path[1:1] = [str(ROOT / folder) for folder in {folders}]"""
HANG_PATIENCE = 10  # seconds, for a probe of a kernel that hangs


class KernelSubject:
    """This process loads the case and never calls its kernel, so each probe meets that afresh."""

    def __init__(self, bundler: Bundler) -> None:
        self.bundler, self.trial = bundler, bundler.trial

    @cached_property
    def check(self) -> KernelCheck:
        trial, request = self.trial, self.bundler.request
        with self.bundler.limited():
            devices.open_device(trial.backend)
            case = cases.open_case(trial, Path(request.scratch), trial.backend.device)
            torch.set_num_threads(1)  # or its forks would hang
            case.autocast = trial.autocast
            return check_for_probes(case, trial)

    @property
    def arguments(self) -> Arguments:
        return self.check.arguments

    def probe(self, varied: KernelInput) -> Report:
        trial, check, failure = self.trial, self.check, self.bundler.request.report.failure
        assert failure
        if not is_cpu(trial.backend.device):  # a fork could not use the device
            return check.probe(varied) if failure.kind == "compute" else Report(skipped="no fork")

        def work() -> Report:
            torch.set_num_threads(trial.backend.threads)
            return check.probe(varied)

        seconds = min(trial.timeout, HANG_PATIENCE) if failure.kind == "timeout" else trial.timeout
        report, ended = result_of(work, seconds, trial.memory)
        return report or Report(native_cause(sudden_end(ended, trial, "run"), ended.log))

    def write_reproducer(self, varied: KernelInput, failure: Failure, folder: Path) -> list[str]:
        project, privacy = self.bundler.project, self.bundler.reads.privacy
        private = self.bundler.pack_case(folder)
        path, search_path = literal(project.shown(project.case)), project.search_path(True)
        folders = literal([Path(x).relative_to(LOCAL).as_posix() for x in search_path])
        opening = opening_line(
            f"ROOT / {path}", replace(self.trial, variation=Variation(moved=varied.moved))
        )
        sides = Sides(
            ("kernel", "reference"),
            ("kernel", "reference"),
            self._other_argument,
            self.check.case.pairs,
            {"import os", "from case import Case"},
            f"{FINDING_THE_CASE.format(path=path, local=LOCAL, folders=folders)}\n{opening}",
            ["reference, kernel = case.reference_model(), case.model()"],
            search_path=[LOCAL],
            local_modules=frozenset({"case"}),
        )
        script = KernelScript(sides, self.arguments, varied, failure, self.trial, privacy)
        script.save_data(folder)
        private += [DATA] if script.has_private_data else []
        script.failure = without_values(failure) if private else failure
        (folder / SCRIPT).write_text(script.text(), encoding="utf-8")
        return private

    def _other_argument(self, index: int) -> str:
        return f"case.calls()[0]{self.arguments.paths[index]}"

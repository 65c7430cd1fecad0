"""TVM's stages for a case that is Relax already, and so starts after the import."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from orchestrator.protocol import Backend, Fault
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.compilers.tvm import Tvm
from orchestrator.worker.failures import CannotRun, Failed
from orchestrator.worker.journal import Journal
from orchestrator.worker.portable.case import Call
from orchestrator.worker.portable.relax_fault import plant

Run = Callable[[list[torch.Tensor]], list[Any]]


class RelaxCompiler(Tvm):
    def __init__(self, backend: Backend, fault: Fault | None = None, inspected: bool = True):
        """Checks and dumps describe the build under test, so a reference is not `inspected`."""
        stages = tuple(x for x in backend.stages[: backend.stop] if x.name != "export")
        super().__init__(replace(backend, stages=stages), fault)
        self.inspected = inspected

    def compile_module(self, module: Any, inputs: list[torch.Tensor], journal: Journal) -> Run:
        self.journal, self.example, artifact = journal, Call(tuple(inputs), {}), module
        try:
            for stage in self.stages:
                journal.enter(stage.name)
                if stage.name != "import":
                    artifact = self._do(stage, artifact)
                elif self.planted:
                    artifact = plant(self.planted, artifact)
                if self.inspected:
                    self.inspect(stage, artifact, journal)
            if self.backend.stop:
                raise CannotRun(f"nothing can run after {journal.stage}")
            run = self.machine(artifact)
        except (Failed, CannotRun):
            raise
        except Exception as error:
            raise journal.failed(error, "compile") from error
        return self.planted.at_run_time(run) if self.planted else run

    def write_module(self, script: Script) -> None:
        """The body of a function from `module` to its executable."""
        script.artifact = "module"
        for stage in self.stages:
            if stage.name != "import":
                self._write(stage, script)
            elif self.fault:
                script.use_portable("planted", "PlantedFault")
                script.use_portable("relax_fault", "plant")
                script.add("module = plant(fault, module)")
            script.add(*self.check_line(script, stage, script.artifact))
        if "executable = " in script.lines[-1]:
            script.lines[-1] = script.lines[-1].replace("executable = ", "return ")
        else:
            script.add("return executable")

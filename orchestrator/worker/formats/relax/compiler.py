"""TVM's stages for a case that is Relax already, and so starts after the import."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from orchestrator.model.trials import Backend, Fault, Stage
from orchestrator.worker.compilers.live import LiveScript
from orchestrator.worker.compilers.planting import Planting
from orchestrator.worker.compilers.script import Script, Traits
from orchestrator.worker.compilers.tvm.compiler import Tvm
from orchestrator.worker.failures import CannotRun
from orchestrator.worker.journal import Journal

Run = Callable[[list[torch.Tensor]], list[Any]]


class RelaxPlanting(Planting):
    def plant(self, script: Script) -> None:
        """`fault` is a global of the script, since the run is wrapped elsewhere."""
        script.use_portable("planted", "PlantedFault")
        script.use_portable("relax_fault", "plant")
        script.add("module = plant(fault, module)")


class RelaxCompiler(Tvm):
    planting_class = RelaxPlanting

    def __init__(self, backend: Backend, fault: Fault | None = None, inspected: bool = True):
        """Checks and dumps describe the build under test, so a reference is not `inspected`."""
        stages = tuple(x for x in backend.stages[: backend.stop] if x.name != "export")
        super().__init__(replace(backend, stages=stages), fault)
        self.inspected = inspected

    def compile_module(self, module: Any, inputs: list[torch.Tensor], journal: Journal) -> Run:
        self.journal = journal
        script = LiveScript(Traits(), module=module, inputs=tuple(inputs), fault=self.planted)
        script.artifact = "module"
        with self.compiling():
            self.define_stages(script)
            if self.backend.stop:
                raise CannotRun(f"nothing can run after {journal.stage}")
            run = self.machine(script.run())
        return self.planted.at_run_time(run) if self.planted else run

    def write_module(self, script: Script) -> None:
        """The body of a function from `module` to its executable."""
        script.artifact = "module"
        self.define_threads(script)
        self.define_stages(script)
        if script.lines[-1].lstrip().startswith("executable = "):
            script.lines[-1] = script.lines[-1].replace("executable = ", "return ", 1)
        else:
            script.finish(script.artifact)

    def define_stage(self, stage: Stage, script: Script) -> None:
        if stage.name != "import":
            super().define_stage(stage, script)

    def is_unsupported(self, error: Exception) -> bool:
        return False

    def inspect(self, stage: Stage, artifact: Any, journal: Journal) -> None:
        if self.inspected:
            super().inspect(stage, artifact, journal)

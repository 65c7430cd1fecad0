"""Plant an injection's fault, by wrapping a stage and what it makes."""

from __future__ import annotations

from collections.abc import Callable

from orchestrator.model.trials import Backend, Fault
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.literals import call
from orchestrator.worker.portable.planted import PlantedFault

Definition = Callable[[Script], None]


class Planting:
    def __init__(self, fault: Fault, backend: Backend) -> None:
        self.fault, self.backend = fault, backend
        self.planted = PlantedFault(None if fault.native else fault.fault, fault.op, fault.delay)

    def around_stage(self, define: Definition) -> Definition:
        def planted(script: Script) -> None:
            self.plant(script)
            define(script)

        return planted

    def around_run(self, script: Script, compiled: str) -> str:
        return f"fault.at_run_time({compiled})" if self.takes_part(script) else compiled

    def plant(self, script: Script) -> None:
        self.declare(script)
        if self.takes_part(script):
            script.add(f"fault.in_program({script.artifact})")

    def declare(self, script: Script) -> None:
        if self.takes_part(script):
            script.use_portable("planted", "PlantedFault")
            delay = {"delay": float(f"{self.fault.delay:.3g}")} if self.fault.delay else {}
            made = call("PlantedFault", fault=self.fault.fault, op=self.fault.op, **delay)
            script.given("fault", made, lambda: self.planted)

    def takes_part(self, script: Script) -> bool:
        """Of a compiler's own fault it only counts the sites, which no reproducer needs."""
        return script.is_live or not self.fault.native

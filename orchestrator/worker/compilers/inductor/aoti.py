"""AOTInductor: export, build a package, load it and run it."""

from __future__ import annotations

import pkgutil
import tempfile
from pathlib import Path
from typing import Any, ClassVar

from orchestrator.model.trials import Stage
from orchestrator.worker.compilers.inductor import private, switches
from orchestrator.worker.compilers.inductor.compiler import (
    HasInductorParts,
    InductorPlanting,
    inductor_options,
)
from orchestrator.worker.compilers.live import LiveScript
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.compilers.staged import StagedCompiler
from orchestrator.worker.literals import call


class AotInductor(HasInductorParts, StagedCompiler):
    promised = frozenset({"mutation"})
    has_eager_stream = True
    late_imports = private.LATE_IMPORTS
    planting_class = InductorPlanting
    runs_files: ClassVar[dict[str, tuple[str, ...]]] = {
        **StagedCompiler.runs_files,
        ".pt2": ("export", "package"),
    }

    @classmethod
    def warm_up(cls, model: Any, inputs: tuple[Any, ...], exported: Any) -> None:
        private.compile_in_this_process()
        with tempfile.TemporaryDirectory() as folder:
            pkgutil.resolve_name(private.PACKAGE)(exported, package_path=f"{folder}/model.pt2")

    def define_package(self, script: Script) -> None:
        switches.write(script, self.backend.disable)
        script.use("pathlib", "Path")
        script.given("package", 'Path("model.pt2")', lambda: self.journal.folder / "model.pt2")
        options = inductor_options(self.backend.options, self.eager_stream)
        stated = {"inductor_configs": options} if options else {}
        script.add(call(private.PACKAGE, "exported", "package_path=str(package)", **stated))
        script.artifact = "package"

    def define_file(self, script: Script) -> None:
        script.assign("package", "path")

    def define_load(self, script: Script) -> None:
        script.assign("compiled", call(private.LOAD_PACKAGE, "str(package)"))

    def define_call(self, script: Script) -> str:
        if script.artifact == "package":
            self.define_load(script)
        return super().define_call(script)

    def variable_after(self, stage: str, script: Script) -> str:
        return "package" if stage == "package" else super().variable_after(stage, script)

    def before_stage(self, stage: Stage) -> None:
        private.compile_in_this_process()
        # As in a script, where the switches stand after the export.
        if stage.name == "package":
            self.switch_and_trace(self.journal)

    def after_stage(self, stage: Stage, script: LiveScript, artifact: Any) -> None:
        if stage.name == "package" and not stage.function:
            self.journal.report.metrics["bytes"] = artifact.stat().st_size

    def can_run(self, artifact: Any) -> bool:
        return isinstance(artifact, Path | str) or callable(artifact)

"""AOTInductor: export, build a package, load it and run it."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import torch

from orchestrator.worker.compilers.base import Function
from orchestrator.worker.compilers.inductor.compiler import configure_inductor, inductor_options
from orchestrator.worker.compilers.script import Script, call
from orchestrator.worker.compilers.staged import StagedCompiler


class AotInductor(StagedCompiler):
    promised = frozenset({"mutation"})
    has_eager_stream = True

    @classmethod
    def warm_up(cls, model: Any, inputs: tuple[Any, ...], exported: Any) -> None:
        configure_inductor()
        with tempfile.TemporaryDirectory() as folder:
            torch._inductor.aoti_compile_and_package(exported, package_path=f"{folder}/model.pt2")

    def do_package(self, exported: Any) -> Path:
        configure_inductor()
        path = self.journal.folder / "model.pt2"
        torch._inductor.aoti_compile_and_package(
            exported, package_path=str(path), inductor_configs=self._options()
        )
        self.journal.report.metrics["bytes"] = path.stat().st_size
        return path

    def write_package(self, script: Script) -> None:
        script.use("pathlib", "Path")
        options = {"inductor_configs": self._options()} if self._options() else {}
        package = call("torch._inductor.aoti_compile_and_package", script.artifact, **options)
        script.assign("package", f"Path({package})")

    def do_load(self, package: Path) -> Function:
        return torch._inductor.aoti_load_package(str(package))

    def write_load(self, script: Script) -> str:
        """Both the stage of that name and the end of a pipeline that stops before it."""
        if script.artifact == "package":
            script.assign("compiled", "torch._inductor.aoti_load_package(str(package))")
        return super().write_load(script)

    def load(self, artifact: Any) -> Function:
        return super().load(self.do_load(artifact) if isinstance(artifact, Path) else artifact)

    def variable_after(self, stage: str, script: Script) -> str:
        return "package" if stage == "package" else super().variable_after(stage, script)

    def _options(self) -> dict[str, Any]:
        return inductor_options(self.backend.options, self.eager_stream)

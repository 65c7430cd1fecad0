"""The lines that make one .pte of a model's methods, which share its buffers."""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator.model.trials import Backend, Stage
from orchestrator.worker.compilers.executorch import private, runtime
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.literals import call

FOR_ONE_METHOD = ("quantize", "run_passes")


def obstacle(backend: Backend, stages: Sequence[Stage]) -> str | None:
    """What this backend has that works on a single method only."""
    if backend.runner:
        return "a runner"
    for stage in stages:
        if stage.name in FOR_ONE_METHOD:
            return f"the stage {stage.name}"
        if option := next((x for x in ("golden", "passes") if stage.options.get(x)), None):
            return f"the option {option}"
    return None if any(x.name == "to_executorch" for x in stages) else "no stage to_executorch"


def define_export(script: Script, strict: bool) -> None:
    script.use_portable("methods", "caller", "export_methods")
    script.add("examples = case.examples()")
    script.assign("exported", call("export_methods", "model", "examples", strict=strict))


def define_to_executorch(script: Script) -> None:
    script.use("executorch", "exir")
    script.use("executorch.exir.passes", "MemoryPlanningPass")
    script.add(
        "config = exir.ExecutorchBackendConfig(",
        f'    passes=[{script.use_name(private.KEEP_STATE)}([""])],',
        "    memory_planning_pass=MemoryPlanningPass(share_mutable_buffers=True),",
        "    emit_mutable_buffer_names=True,",
        ")",
    )
    script.assign("program", "edge.to_executorch(config)")


def define_call(script: Script, data: str, threads: int) -> str:
    runtime.define_loaded(script, data, threads)
    script.add("compiled = caller(loaded, exported, examples)")
    return "compiled"

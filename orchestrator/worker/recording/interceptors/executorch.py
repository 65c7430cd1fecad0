"""Meet the programs that ExecuTorch lowers."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from orchestrator.model.built_in import BUILT_IN
from orchestrator.model.trials import Stage
from orchestrator.worker.recording.interceptors.wrapping import watch

LOWERING = "to_edge_transform_and_lower"


def intercept(module: Any) -> None:
    for name in ("to_edge", LOWERING):
        watch(module, name, _lowering)
    for name in ("transform", "to_backend"):
        watch(module.EdgeProgramManager, name, _passing_on)
    watch(module.EdgeProgramManager, "to_executorch", _finishing)


def _lowering(given: dict[Any, Any]) -> Generator[None, Any, None]:
    from orchestrator.worker.recording.exporting import files, models
    from orchestrator.worker.recording.origins import Unsavable

    programs = given.get(0) or given["programs"]
    programs = programs if isinstance(programs, dict) else {"forward": programs}

    def example() -> models.Example:
        if list(programs) != ["forward"]:
            raise Unsavable("the program has other methods than forward")
        return models.example_of(programs["forward"])

    snapshot = files.Snapshot(example)
    if not snapshot.obstacle:
        snapshot.axes = models.axes_of(programs["forward"])
    edge = yield
    edge._regress_snapshot = snapshot


def _passing_on(given: dict[Any, Any]) -> Generator[None, Any, None]:
    edge = yield
    edge._regress_snapshot = getattr(given[0], "_regress_snapshot", None)


def _finishing(given: dict[Any, Any]) -> Generator[None, Any, None]:
    from orchestrator.worker.recording.exporting import files

    program = yield
    if snapshot := getattr(given[0], "_regress_snapshot", None):
        delegates = any(plan.delegates for plan in program.executorch_program.execution_plan)
        options = {} if delegates else {LOWERING: {"partitioner": "none"}}
        stages = [Stage(name, options.get(name, {})) for name in BUILT_IN["executorch"].stages]
        file = files.ExportedFile(snapshot, "executorch", ".pte", stages)
        file.made(lambda folder: (folder / "model.pte").write_bytes(program.buffer))

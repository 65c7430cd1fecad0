"""Remember which model each exported program came from, for whatever lowers that program."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from orchestrator.worker.recording.interceptors.wrapping import watch


def intercept(module: Any) -> None:
    watch(module, "export", _exporting)
    watch(module.ExportedProgram, "run_decompositions", _decomposing)


def _exporting(given: dict[str, Any]) -> Generator[None, Any, None]:
    program = yield
    from orchestrator.worker.recording.exporting import models

    models.remember(program, models.Example(given["mod"], given["args"], given["kwargs"] or {}))


def _decomposing(given: dict[str, Any]) -> Generator[None, Any, None]:
    program = yield
    from orchestrator.worker.recording.exporting import models

    models.inherit(program, given["self"])

"""Gather a test's settings from its backend, its suite and the overrides, for the worker."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from orchestrator.shared import protocol
from orchestrator.spec import tables
from orchestrator.spec.pipeline import Pipeline
from orchestrator.spec.stages import options_of, stages_of

SCALARS = {"timeout", "memory", "runs", "training", "unseen_inputs", "raises", "autocast"}
BACKEND_KEYS = {
    *("compiler", "options", "device", "required", "threads", "runner", "isolation"),
    *("fullgraph", "dynamic", "torch_backend", "opt_level", "target"),
}


def make_trial(
    pipeline: Pipeline,
    suite: tables.Suite,
    backend_name: str,
    overrides: Sequence[tables.Override],
    case: protocol.CaseRef,
) -> protocol.Trial:
    backend = pipeline.file.backends[backend_name]
    scalars: dict[str, Any] = {}
    tolerance: dict[str, float] = {}
    promises: dict[protocol.Promise, bool] = {}
    for layer in (backend, suite, *overrides):
        scalars |= layer.model_dump(include=SCALARS, exclude_none=True)
        tolerance |= layer.tolerance.model_dump(exclude_none=True)
        promises |= layer.promises
    reference = pipeline.file.backends.get(backend.reference or "")
    compiled = _backend(
        backend,
        promises=promises,
        checks=_overridden_checks(backend, overrides),
        reference=_backend(reference) if reference else None,
    )
    return protocol.Trial(
        str(pipeline.root), case, compiled, protocol.Tolerance(**tolerance), **scalars
    )


def _backend(table: tables.Backend, **more: Any) -> protocol.Backend:
    stages = [
        protocol.Stage(stage.name, options_of(table, stage), stage.function, _checks([stage]))
        for stage in stages_of(table)
    ]
    passes = None if table.passes is None else tuple(table.passes)
    keys = table.model_dump(include=BACKEND_KEYS)
    return protocol.Backend(stages=tuple(stages), passes=passes, **keys, **more)


def _overridden_checks(
    backend: tables.Backend, overrides: Sequence[tables.Override]
) -> dict[str, protocol.Checks]:
    given = [stage for override in overrides for stage in override.stages]
    return {
        name: _checks([stage for stage in (*stages_of(backend), *given) if stage.name == name])
        for name in sorted({stage.name for stage in given})
    }


def _checks(layers: Sequence[tables.StageChecks]) -> protocol.Checks:
    keys = tables.StageChecks.model_fields.keys() - {"name"}
    merged: dict[str, Any] = {}
    for layer in layers:
        merged |= layer.model_dump(include=keys, exclude_unset=True)
    merged |= {key: tuple(value) for key, value in merged.items() if isinstance(value, list)}
    return protocol.Checks(**merged)

"""Gather a test's settings from its backend, its suite and the overrides, for the worker."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from orchestrator.shared import protocol
from orchestrator.shared.measures import Budgets, Limits
from orchestrator.spec import tables
from orchestrator.spec.pipeline import Pipeline
from orchestrator.spec.stages import options_of, stages_of
from orchestrator.spec.values import Table

SCALARS = {
    *("timeout", "memory", "runs", "training", "raises", "autocast"),
    *("unseen_inputs", "varied_runs", "trivial_reference"),
}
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
    layers = (backend, suite, *overrides)
    scalars: dict[str, Any] = {"trivial_reference": case.kind.is_found}
    promises: dict[protocol.Promise, bool] = {}
    for layer in layers:
        scalars |= layer.model_dump(include=SCALARS, exclude_none=True)
        promises |= layer.promises
    reference = pipeline.file.backends.get(backend.reference or "")
    compiled = _backend(
        backend,
        layers,
        promises=promises,
        checks=_overridden_checks(backend, overrides),
        reference=_backend(reference, [reference]) if reference else None,
    )
    return protocol.Trial(
        str(pipeline.root),
        case,
        compiled,
        protocol.Tolerance(**_merged(layer.tolerance for layer in layers)),
        limits=Limits(**_merged(layer.limits for layer in layers)),
        budgets=Budgets(**_merged(layer.budgets for layer in layers)),
        **scalars,
    )


def _merged(layers: Iterable[Table]) -> dict[str, Any]:
    return {k: v for layer in layers for k, v in layer.model_dump(exclude_none=True).items()}


def _backend(
    table: tables.Backend, layers: Sequence[tables.Settings], **more: Any
) -> protocol.Backend:
    more["disable"] = tuple(dict.fromkeys(name for layer in layers for name in layer.disable))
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

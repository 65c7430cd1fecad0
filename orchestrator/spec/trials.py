"""Gather a test's settings from its backend, its suite and the overrides, for the worker."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.model.measures import Budgets, Limits
from orchestrator.model.tests import Test
from orchestrator.model.trials import (
    Backend,
    CaseRef,
    Checks,
    Promise,
    Stage,
    Tolerance,
    Trial,
)
from orchestrator.spec import tables
from orchestrator.spec.pipeline import Pipeline
from orchestrator.spec.stages import options_of, stages_of
from orchestrator.spec.values import Table, glob

SCALARS = {
    *("timeout", "memory", "runs", "training", "raises", "autocast"),
    *("unseen_inputs", "varied_runs", "trivial_reference"),
}
BACKEND_KEYS = {
    *("compiler", "options", "device", "required", "threads", "runner", "isolation"),
    *("fullgraph", "dynamic", "torch_backend", "opt_level", "target", "provider"),
}


def make_trial(
    pipeline: Pipeline,
    suite: tables.Suite,
    backend_name: str,
    overrides: Sequence[tables.Override],
    case: CaseRef,
) -> Trial:
    backend = pipeline.file.backends[backend_name]
    layers = (backend, suite, *overrides)
    scalars: dict[str, Any] = {"trivial_reference": case.kind.is_found}
    promises: dict[Promise, bool] = {}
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
    return Trial(
        str(pipeline.root),
        case,
        compiled,
        Tolerance(**_merged(layer.tolerance for layer in layers)),
        limits=Limits(**_merged(layer.limits for layer in layers)),
        budgets=Budgets(**_merged(layer.budgets for layer in layers)),
        **scalars,
    )


def _merged(layers: Iterable[Table]) -> dict[str, Any]:
    return {k: v for layer in layers for k, v in layer.model_dump(exclude_none=True).items()}


def _backend(table: tables.Backend, layers: Sequence[tables.Settings], **more: Any) -> Backend:
    more["disable"] = tuple(dict.fromkeys(name for layer in layers for name in layer.disable))
    stages = [
        Stage(stage.name, options_of(table, stage), stage.function, _checks([stage]))
        for stage in stages_of(table)
    ]
    passes = None if table.passes is None else tuple(table.passes)
    keys = table.model_dump(include=BACKEND_KEYS)
    return Backend(stages=tuple(stages), passes=passes, **keys, **more)


def _overridden_checks(
    backend: tables.Backend, overrides: Sequence[tables.Override]
) -> dict[str, Checks]:
    given = [stage for override in overrides for stage in override.stages]
    return {
        name: _checks([stage for stage in (*stages_of(backend), *given) if stage.name == name])
        for name in sorted({stage.name for stage in given})
    }


def _checks(layers: Sequence[tables.StageChecks]) -> Checks:
    keys = tables.StageChecks.model_fields.keys() - {"name"}
    merged: dict[str, Any] = {}
    for layer in layers:
        merged |= layer.model_dump(include=keys, exclude_unset=True)
    merged |= {key: tuple(value) for key, value in merged.items() if isinstance(value, list)}
    return Checks(**merged)


def with_case(pipeline: Pipeline, test: Test, name: str, case: CaseRef) -> Test:
    """Another test of the same suite and backend, with the overrides that name it."""
    test = replace(test, case=name)
    overrides = [x for x in pipeline.file.overrides if matches(x.test, test.id)]
    suite = pipeline.file.suites[test.suite]
    return replace(test, trial=make_trial(pipeline, suite, test.backend, overrides, case))


def matches(patterns: Sequence[str], test_id: str) -> bool:
    return test_id in patterns or any(
        glob(pattern).fullmatch(test_id) for pattern in patterns if "*" in pattern or "?" in pattern
    )

"""Find the keys that a test would ignore. A gate that ignores a key is green for nothing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from orchestrator.model import health, health_checks
from orchestrator.model.errors import UsageError
from orchestrator.model.measures import Budgets, Limits
from orchestrator.model.tests import COMMAND, Test
from orchestrator.model.trials import Checks, Trial
from orchestrator.spec import tables
from orchestrator.spec.pipeline import Pipeline
from orchestrator.spec.trials import make_trial, matches, with_case

# These only say how to run. On a backend that cases use too, they are meant for those.
SHAREABLE = {"options", "dynamic", "torch_backend", "disable", "runs", "training", "autocast"}


def unhonoured(trial: Trial, of_backend: Trial | None = None) -> Iterator[str]:
    """`of_backend` has the backend's own settings, if it also serves cases that honour them."""
    kind, backend = trial.case.kind, trial.backend
    stated = _stated(trial)
    excused = _stated(of_backend) if of_backend else {}
    for key in kind.ignored_keys:
        if stated[key] and not (key in SHAREABLE and stated[key] == excused.get(key)):
            name = ", ".join(stated[key]) if key == "stages" else key
            yield f"{kind.title} cannot honour {name}"
    if backend.compiler != "inductor" or kind.module not in ("pytorch", "recorded"):
        for key in health_checks.stated_keys(trial):
            yield f"{key} is about torch.compile, which this test does not use"


def _stated(trial: Trial) -> dict[str, list[str]]:
    backend, blank = trial.backend, Checks()
    values = {
        "limits": trial.limits != Limits(),
        "budgets": _without_health(trial.budgets) != Budgets(),
        "runs": trial.runs > 1 and trial.runs,
        "dynamic": backend.dynamic is not None and repr(backend.dynamic),
        **{key: getattr(trial, key) for key in ("training", "raises", "autocast")},
        **{
            key: getattr(backend, key)
            for key in ("reference", "options", "disable", "fullgraph", "torch_backend")
        },
    }
    checks = {key for x in _checks(trial) for key in vars(x) if vars(x)[key] != vars(blank)[key]}
    checks -= health.LIMITS.keys()
    return {key: [repr(x)] if x else [] for key, x in values.items()} | {"stages": sorted(checks)}


def _without_health(budgets: Budgets) -> Budgets:
    changes: dict[str, Any] = dict.fromkeys(health.BUDGETS)
    return replace(budgets, **changes)


def _of_the_whole_command(pipeline: Pipeline, test: Test) -> Iterator[str]:
    """Compile health is the command's, so an override for one of its functions would do nothing."""
    command = replace(test, case=COMMAND).id
    for override in pipeline.file.overrides:
        if matches(override.test, test.id) and not matches(override.test, command):
            stated = [x.model_fields_set for x in (override.budgets, *override.stages)]
            for key in sorted(set().union(*stated) & {*health.LIMITS, *health.BUDGETS}):
                yield f"{key} holds for a command as a whole, whose test is {command}"


def _checks(trial: Trial) -> list[Checks]:
    return [*(stage.checks for stage in trial.backend.stages), *trial.backend.checks.values()]


def ignored_keys(pipeline: Pipeline, test: Test) -> list[str]:
    """What the pipeline asks of the test in vain."""
    if not test.trial.case.kind.is_listed and (
        texts := list(_of_the_whole_command(pipeline, test))
    ):
        return texts
    if not (texts := list(unhonoured(test.trial))):
        return texts
    file = pipeline.file
    others = (name for name in file.suites if name != test.suite and not file.suites[name].command)
    if not any(test.backend in pipeline.backends_of(name) for name in others):
        return texts
    own = make_trial(pipeline, tables.Suite(), test.backend, (), test.trial.case)
    return list(unhonoured(test.trial, own))


def refuse_unhonoured(pipeline: Pipeline, tests: list[Test]) -> None:
    found: dict[tuple[str, str, str], str] = {}
    for test in (*tests, *_graphs_with_overrides(pipeline, tests)):
        for text in ignored_keys(pipeline, test):
            found.setdefault((test.suite, test.backend, text), f"{test.id}: {text}")
    if found:
        advice = "Remove the key, or move it to a suite or backend that this test does not use."
        raise UsageError("\n".join(f"{pipeline.path.name}: {x}. {advice}" for x in found.values()))


def _graphs_with_overrides(pipeline: Pipeline, tests: list[Test]) -> Iterator[Test]:
    """A command's graphs have no ids until it has run, so an override's pattern stands for one."""
    for test in (test for test in tests if not test.trial.case.kind.is_listed):
        for pattern in (pattern for x in pipeline.file.overrides for pattern in x.test):
            suite, _, name = pattern.rpartition("@")[0].partition("/")
            if suite == test.suite:
                yield with_case(pipeline, test, name, test.trial.case)

"""A pipeline that runs only some given cases, on one backend."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.model.errors import UsageError, no_such
from orchestrator.model.trials import CaseRef
from orchestrator.spec import tables
from orchestrator.spec.cases import case_at, name_cases
from orchestrator.spec.pipeline import Pipeline

SUITE = "reduce"
MOST_FAILURES_OF_A_SCRIPT = 10  # that each get a whole budget


def narrowed(pipeline: Pipeline, paths: Sequence[Path], backend: str | None) -> Pipeline:
    """A case of one of the pipeline's suites keeps that suite's settings and overrides.

    Whatever would keep a failure from being reduced and bundled is left out.
    """
    locations = (os.path.relpath(path.resolve(), pipeline.root.resolve()) for path in paths)
    cases = list(filter(None, (case_at(pipeline.root.resolve(), x) for x in locations)))
    homes = [name for name, found in pipeline.cases.items() if cases[0] in found.values()]
    backend = _backend(pipeline, cases[0], homes, backend)
    name = next((x for x in homes if backend in pipeline.backends_of(x)), [*homes, SUITE][0])
    suite = pipeline.file.suites[name] if homes else tables.Suite.model_validate({})
    suite = suite.model_copy(update={"cases": [case.location for case in cases]})
    names = {case.location: label for label, case in pipeline.cases.get(name, {}).items()}
    named = {names.get(case.location, label): case for label, case in name_cases(cases).items()}
    return replace(_only(pipeline, name, suite, backend, len(cases)), cases={name: named})


def running(pipeline: Pipeline, command: list[str], backend: str | None) -> Pipeline:
    """One that runs only this command."""
    able = [name for name, x in pipeline.file.backends.items() if x.compiler == "inductor"]
    if not able or backend not in (None, *able):
        raise UsageError('--backend: a script needs a backend with compiler = "inductor"')
    if backend is None and len(set(map(pipeline.environment_of, able))) > 1:
        raise UsageError(f"--backend: needed, to choose among {', '.join(able)}")
    suite = tables.Suite.model_validate({"command": command})
    return _only(pipeline, SUITE, suite, backend or able[0], MOST_FAILURES_OF_A_SCRIPT)


def _only(
    pipeline: Pipeline, name: str, suite: tables.Suite, backend: str, failures: int
) -> Pipeline:
    own = {"backends": [backend], "default": True}
    environment = pipeline.environment_of(backend)
    blocking = pipeline.file.environments[environment].model_copy(update={"blocking": True})
    budget = {"total_seconds": pipeline.file.reduction.seconds * failures, "known": True}
    changes = {
        "environments": pipeline.file.environments | {environment: blocking},
        "suites": {name: suite.model_copy(update=own)},
        "injections": {},
        "error_kinds": {},
        "known_failures": [],
        "diagnostics": pipeline.file.diagnostics.model_copy(update={"when": "failed"}),
        "reduction": pipeline.file.reduction.model_copy(update=budget),
    }
    return replace(pipeline, file=pipeline.file.model_copy(update=changes))


def _backend(pipeline: Pipeline, case: CaseRef, homes: list[str], chosen: str | None) -> str:
    backends = pipeline.file.backends
    if chosen is not None and chosen not in backends:
        raise UsageError(f"--backend: {no_such('backend', chosen, backends)}")
    is_relax = case.kind.module == "relax"
    able = [name for name, x in backends.items() if x.compiler == "tvm" or not is_relax]
    if not able or (chosen and chosen not in able):
        lacking = f'"{chosen}" is none' if chosen else f"{pipeline.path.name} has none"
        raise UsageError(f'a Relax case needs a backend with compiler = "tvm", and {lacking}')
    usual = {name for home in homes for name in pipeline.backends_of(home)}
    fitting = [chosen] if chosen else [name for name in able if name in usual] or able
    if len(fitting) > 1:
        raise UsageError(f"--backend: needed, to choose among {', '.join(fitting)}")
    return fitting[0]

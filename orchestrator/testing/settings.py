"""The keywords of assert_matches, checked as a pipeline's backend is."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from orchestrator.model.trials import CaseRef, Trial
from orchestrator.spec import tables
from orchestrator.spec.pipeline import Pipeline
from orchestrator.spec.problems import explain
from orchestrator.spec.stages import check_compiler
from orchestrator.spec.trials import make_trial
from orchestrator.spec.unhonoured import unhonoured

SUITE, ENVIRONMENT = "assert_matches", "own"
# They are about a test's own process, or about other tests.
OF_A_PIPELINE = {"environment", "timeout", "memory", "isolation", "jobs", "depends", "budgets"}


def trial_of(keys: dict[str, Any]) -> Trial:
    """Raises ValueError, with one line for each mistake."""
    lines = [f"{key}: only a pipeline can honour this key" for key in keys.keys() & OF_A_PIPELINE]
    try:
        table = tables.Backend.model_validate(keys)
    except ValidationError as error:
        raise ValueError(_listed([*lines, *map(str, explain(error, tables.Backend))])) from None
    lines += map(str, check_compiler(table))
    if table.limits.min_speedup:
        lines.append("limits.min_speedup: only a pipeline can honour this key")
    if not lines:
        pipeline = pipeline_of(keys, Path.cwd(), None)
        trial = make_trial(pipeline, tables.Suite(), name_of(keys), (), CaseRef("python", ""))
        lines += unhonoured(trial)
    if lines:
        raise ValueError(_listed(lines))
    return trial


def pipeline_of(
    keys: dict[str, Any], folder: Path, case: CaseRef | None, name: str = ""
) -> Pipeline:
    """In this very interpreter, which finds the modules that this process does."""
    search_path = os.pathsep.join(dict.fromkeys(map(os.path.abspath, sys.path)))
    environment = {"interpreter": sys.executable, "variables": {"PYTHONPATH": search_path}}
    data = {
        "version": tables.VERSION,
        "environments": {ENVIRONMENT: environment},
        "backends": {name_of(keys): keys},
        "suites": {SUITE: {"cases": [case.location] if case else []}},
        "diagnostics": {"include_data": True},  # nothing is published
    }
    cases = {SUITE: {name: case}} if case else {}
    return Pipeline(folder / "pipeline.toml", tables.PipelineFile.model_validate(data), cases)


def name_of(keys: dict[str, Any]) -> str:
    return str(keys["compiler"]).rpartition(":")[2].rpartition(".")[2].strip("_") or "compiler"


def _listed(lines: list[str]) -> str:
    return "\n".join(f"assert_matches: {line}" for line in sorted(lines))

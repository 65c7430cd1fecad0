"""The pipelines of commands that were given none."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.spec import tables
from orchestrator.spec.pipeline import Pipeline

SUITE, BACKEND = "capture", "torch"


def pipeline_for(
    interpreter: str,
    suite: dict[str, Any],
    backend: str = BACKEND,
    compiler: str = "inductor",
    overrides: Sequence[dict[str, Any]] = (),
) -> Pipeline:
    """Here, with one interpreter as it stands and one backend."""
    variables = {}
    if search_path := os.environ.get("PYTHONPATH"):
        folders = map(os.path.abspath, search_path.split(os.pathsep))
        variables["PYTHONPATH"] = os.pathsep.join(folders)
    data = {
        "version": tables.VERSION,
        "environments": {"own": {"interpreter": interpreter, "variables": variables}},
        "backends": {backend: {"compiler": compiler}},
        "suites": {SUITE: suite},
        "overrides": list(overrides),
    }
    return Pipeline(Path("pipeline.toml").absolute(), tables.PipelineFile.model_validate(data))


def python_with_torch() -> str | None:
    """The one that runs regress, or else the one on PATH."""
    ask = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
    for python in filter(None, [sys.executable, shutil.which("python"), shutil.which("python3")]):
        if subprocess.run([python, "-c", ask], capture_output=True).returncode == 0:
            return python
    return None

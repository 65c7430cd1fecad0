"""Run ExecuTorch passes, in each of the forms that they come in."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from pathlib import Path
from typing import Any

from executorch.exir import EdgeProgramManager
from executorch.exir.program._program import _transform

NAMED_IN = (
    "executorch.exir.passes",
    "executorch.backends.transforms",
    "executorch.backends.xnnpack._passes",
)


def find_pass(name: str) -> Any:
    if ":" in name:
        return pkgutil.resolve_name(name)
    for package in NAMED_IN:
        # The packages export few of their passes, and importing every module would be slow.
        for folder in importlib.import_module(package).__path__:
            for file in sorted(Path(folder).glob("*.py")):
                if f"\nclass {name}(" in file.read_text(encoding="utf-8"):
                    module = f"{package}.{file.stem}".removesuffix(".__init__")
                    return pkgutil.resolve_name(f"{module}:{name}")
    raise ImportError(f'no pass named "{name}" in {", ".join(NAMED_IN)}. Give module:attribute')


def make_pass(name: str, program: Any, **options: Any) -> Any:
    found = find_pass(name)
    if not isinstance(found, type):
        return found
    if "exported_program" in inspect.signature(found).parameters:
        return found(program, **options)
    return found(**options)


def run_pass(artifact: Any, name: str, **options: Any) -> Any:
    """A class or instance works on the graph. A function takes and returns the whole program."""
    is_edge = isinstance(artifact, EdgeProgramManager)
    program = artifact.exported_program() if is_edge else artifact
    found = make_pass(name, program, **options)
    if inspect.isfunction(found):
        program = found(program, **options) or program
    else:
        program = _transform(program, found)
    if not is_edge:
        return program
    artifact._edge_programs["forward"] = program
    return artifact

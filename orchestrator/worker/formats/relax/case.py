"""The files of a Relax case: its text, and in a fuzzer's folder its level, passes and data."""

from __future__ import annotations

import re
import zipfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from orchestrator.model.trials import Backend, Stage, Trial
from orchestrator.worker.failures import Failed

CODE, ERROR, PASSES = "code.txt", "error.txt", "passes.txt"
INPUTS, PARAMS = "inputs.npz", "params.npz"
DEFAULT_LEVEL, HIGHEST_LEVEL = 3, 4
RELAY = re.compile(r"^\s*(#\[version\s*=|def @\w+\s*[(\[]|fn ?\(%)", re.MULTILINE)


@dataclass(frozen=True)
class RelaxCase:
    file: Path
    text: str
    level: int | None = None
    passes: tuple[str, ...] | None = None
    inputs: dict[str, Any] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)  # bound as constants before any pass

    def tested(self, backend: Backend) -> Backend:
        """The backend with the case's own level and passes."""
        level = next(x for x in (self.level, backend.opt_level, DEFAULT_LEVEL) if x is not None)
        passes = backend.passes if self.passes is None else self.passes
        stages = backend.stages
        asks = self.level is not None or self.passes is not None
        if asks and all(stage.name != "optimize" for stage in stages):
            stages = (*stages[:-1], Stage("optimize"), stages[-1])
        return replace(backend, opt_level=level, passes=passes, stages=stages)


def reference_of(backend: Backend) -> Backend:
    return backend.reference or replace(backend, opt_level=0, passes=None, stop=None, traced=False)


def code_file(trial: Trial) -> Path:
    path = Path(trial.root, trial.case.location)
    return path / CODE if trial.case.kind.is_folder else path


def read_case(trial: Trial) -> RelaxCase:
    file = code_file(trial)
    text = _text(file)
    if RELAY.search(text):
        raise invalid(
            f"{file.name} is Relay, which no installable TVM reads. Give the module as Relax"
        )
    if not trial.case.kind.is_folder:
        return RelaxCase(file, text)
    folder = file.parent
    data = _arrays(folder / INPUTS), _arrays(folder / PARAMS)
    return RelaxCase(file, text, _level(folder / ERROR), _passes(folder / PASSES), *data)


def invalid(message: str) -> Failed:
    return Failed.because("parse", "load", message)


def _text(path: Path, errors: str = "strict") -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors=errors)
    except UnicodeDecodeError as error:
        raise invalid(f"{path.name} is not UTF-8 at byte {error.start}") from None


def _level(path: Path) -> int | None:
    # The rest is a compiler's output, which may be any bytes.
    first = _text(path, "replace").partition("\n")[0].strip() if path.exists() else ""
    if not first:
        return None
    found = re.fullmatch(rf"opt_level\s*=\s*([0-{HIGHEST_LEVEL}])", first)
    if not found:
        wanted = f"opt_level=N with N from 0 to {HIGHEST_LEVEL}"
        raise invalid(f'{path.name} must start with {wanted}, and starts with "{first:.60}"')
    return int(found[1])


def _passes(path: Path) -> tuple[str, ...] | None:
    if not path.exists():
        return None
    return tuple(re.findall(r"[^\s,]+", re.sub(r"#.*", "", _text(path))))


def _arrays(path: Path) -> dict[str, Any]:
    import numpy

    if not path.exists():
        return {}
    if not zipfile.is_zipfile(path):
        raise invalid(f"{path.name} is not an archive that numpy.savez wrote")
    try:
        with numpy.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except Exception as error:
        raise invalid(f"{path.name} cannot be read: {error}") from None

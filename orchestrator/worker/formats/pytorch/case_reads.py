"""Learn which files a case reads by itself, with no compiler, and whether any of them is data."""

from __future__ import annotations

import ast
import json
import os
import sys
import tempfile
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.model import privacy
from orchestrator.model.plain_values import literals_in
from orchestrator.model.recording import VALUES
from orchestrator.model.requests import Reduce
from orchestrator.model.trials import Trial
from orchestrator.worker.formats.pytorch.eager import case_at
from orchestrator.worker.literals import literal
from orchestrator.worker.processes.children import Child
from orchestrator.worker.programs.privacy import Privacy
from orchestrator.worker.watching import reads

PATIENCE_FOR_A_HANG = 5  # seconds, for a case that hung in its test before any compiler ran
READS_VARIABLE = "reads-variable"
BEHIND_ENVIRON = ("os", "collections.abc", "_collections_abc")  # as for `getenv` and `get`


@dataclass(frozen=True)
class CaseReads:
    files: frozenset[str]
    privacy: Privacy
    captured_values: frozenset[object] = frozenset()  # data that stands in a captured case's code


def reads_of(request: Reduce, file: Path) -> CaseReads:
    trial = request.trial
    if trial.case.kind.is_built_in:
        return CaseReads(frozenset(), Privacy(False, _literals([file], trial)))
    files, is_all = _watch(request, file)
    is_captured = privacy.is_captured(trial.case)
    reads_data = is_captured or not is_all or bool(privacy.data_among(files))
    values = captured_values(file.parent) if is_captured else frozenset()
    literals = _literals([file, *map(Path, files)], trial) - values
    return CaseReads(frozenset(files), Privacy(reads_data, literals), values)


def captured_values(folder: Path) -> frozenset[object]:
    lists = (json.loads(path.read_bytes()) for path in folder.glob(f"*{VALUES}"))
    return frozenset(value for values in lists for value in values)


def _watch(request: Reduce, file: Path) -> tuple[set[str], bool]:
    """The files, and whether they are known to be all that it takes in.

    Only a watcher of system calls sees what native code reads, as safetensors does.
    """
    trial, failure = request.trial, request.report.failure
    assert failure
    hangs = failure.in_case and failure.kind == "timeout"
    with tempfile.TemporaryDirectory(dir=request.scratch) as name:
        folder = Path(name)
        watcher = reads.watcher_for(folder)

        def work() -> None:
            watcher.submit()
            reads.watch(folder)
            _note_variables(folder / READS_VARIABLE)
            _use(file, trial)

        child = Child(work, PATIENCE_FOR_A_HANG if hangs else trial.timeout, trial.memory)
        with watcher.watching():
            ended = child.wait()
        files = privacy.opened_files(reads.recorded(folder, watcher))
        reads_variable = (folder / READS_VARIABLE).exists()
    got_as_far = not ended.limit and (ended.status == 0 or failure.in_case)
    return files, watcher.watched and not watcher.unwatched and got_as_far and not reads_variable


def _note_variables(mark: Path) -> None:
    """Makes the file once the project's own code reads an environment variable that it was given.

    No audit event tells of that, so this process, which is thrown away, gets another `environ`.
    """
    given, get = set(os.environ), type(os.environ).__getitem__
    not_own = ("<", f"{reads.PACKAGE}/", *reads.installed_folders())

    def noting(environ: Any, name: str) -> Any:
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
        reader = next(x for x in frames if x.f_globals.get("__name__") not in BEHIND_ENVIRON)
        if os.fsdecode(name) in given and not reader.f_code.co_filename.startswith(not_own):
            mark.touch()
        return get(environ, name)

    type(os.environ).__getitem__ = noting  # type: ignore[method-assign]


def _use(file: Path, trial: Trial) -> None:
    case = case_at(file, trial)
    model, calls = case.model(), [x for run in range(trial.runs) for x in case.calls(run)]
    if case.defines("get_calibration"):
        calls += [x for row in case.calibration(1) for x in row][:1]
    if case.defines("get_evaluation"):
        calls += case.evaluation(1)[:1]
    # A kernel may be the very thing that crashes.
    model = case.reference_model() if case.has_kernel else model
    for call in calls:
        with suppress(*([Exception] if trial.raises else [])), case.casting():
            call.on(model)


def _literals(files: list[Path], trial: Trial) -> frozenset[object]:
    """The pipeline's parameters are among them, since a script spells those anyway."""
    found = literals_in(ast.parse(literal(trial.case.parameters)))
    for file in (file for file in files if file.suffix == ".py"):
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            found |= literals_in(ast.parse(file.read_bytes()))
    return frozenset(found)

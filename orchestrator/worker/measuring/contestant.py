"""One side of a race, in a process of its own: it compiles, then runs a block whenever asked."""

from __future__ import annotations

import os
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, Listener
from pathlib import Path

import torch

from orchestrator.model.reports import Signature
from orchestrator.model.requests import RIVAL_SOCKET, RIVAL_STOP
from orchestrator.model.trials import Trial
from orchestrator.worker import cases, devices
from orchestrator.worker.compilers import compiler_class
from orchestrator.worker.compilers.checks import only_the_broken_check
from orchestrator.worker.failures import failure_from
from orchestrator.worker.measuring.preparing import first_pass, passes_of
from orchestrator.worker.portable.stopwatch import CompileWatch, stay_on_core
from orchestrator.worker.processes.children import Child, pause

NO_CHECK = Signature("check", None, "")


@dataclass(frozen=True)
class Entry:
    trial: Trial
    scratch: str
    gradients: bool
    core: int
    is_eager: bool = False
    times_compiling: bool = False


def compete(line: Connection) -> None:
    """Every answer is a figure, or as text why there is none."""
    with suppress(EOFError, ConnectionError):
        entry: Entry = line.recv()
        try:
            _compete(entry, line)
        except Exception as error:
            line.send(failure_from(error, "run", None).message)


def serve_rivals(folder: Path) -> None:
    """Forks a contestant for each race that calls, since that may run in another environment."""
    os.chdir(folder)  # a socket's path must be short
    children: list[Child] = []
    with Listener(RIVAL_SOCKET) as listener:
        door = listener._listener._socket.fileno()  # type: ignore[attr-defined]
        while not (folder / RIVAL_STOP).exists():
            if pause(children, also=[door]):
                with listener.accept() as line:
                    children.append(Child(lambda: compete(line), float("inf"), None))
            children = [child for child in children if child.poll() is None]


def _compete(entry: Entry, line: Connection) -> None:
    trial, folder = entry.trial, Path(tempfile.mkdtemp(dir=entry.scratch))
    os.chdir(trial.root)
    sys.path.insert(0, trial.root)
    backend = only_the_broken_check(replace(trial.backend, traced=False), NO_CHECK)
    devices.open_device(backend)
    torch.set_num_threads(backend.threads)
    compiler = None if entry.is_eager else compiler_class(backend.compiler)(backend, trial.fault)
    case = cases.open_case(trial, folder, backend.device)
    case.autocast = trial.autocast
    if compiler and not compiler.compiles_on_first_call:
        case.register_dataclasses()
    model = case.model() if compiler else case.reference_model()
    with torch.set_grad_enabled(entry.gradients), case.casting():
        passes = passes_of(case, model, model)
        watch = CompileWatch(str(folder)) if entry.times_compiling else None
        if compiler:
            first_pass(passes, case, model, compiler, folder)
        else:
            passes.run()
        spent = watch.stop(passes) if watch else (0.0, 0.0)
        passes.calibrate()
        if backend.threads == 1:
            stay_on_core(entry.core)
        line.send(spent)
        while line.recv():
            line.send(passes.block())

"""Replace this process by a new interpreter, or make it look like one."""

from __future__ import annotations

import atexit
import os
import runpy
import sys
from pathlib import Path
from typing import NoReturn

from orchestrator.model.requests import RunTrial
from orchestrator.worker.journal import save

BOOT = str(Path(__file__).parents[1] / "boot.py")


def start_afresh(request: RunTrial) -> NoReturn:
    save(path := Path(request.scratch, "request"), request)
    execute("-X", "faulthandler", BOOT, "job", str(path))


def execute(*arguments: str) -> NoReturn:
    os.execv(sys.executable, [sys.executable, *arguments])


def run_here(script: str) -> None:
    """As `python -B SCRIPT` would, so with nothing of regress to lean on."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "orchestrator"]:
        del sys.modules[name]
    sys.argv, sys.dont_write_bytecode = [script], True
    sys.path.insert(0, os.getcwd())
    try:
        runpy.run_path(os.path.abspath(script), run_name="__main__")
    finally:
        atexit._run_exitfuncs()

"""Replace this process by a new interpreter."""

from __future__ import annotations

import os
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

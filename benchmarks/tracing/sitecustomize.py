"""Logs each fork of a server, and each program that it starts or module that it imports."""

from __future__ import annotations

import os
import subprocess
import sys
from typing import Any

START_PROGRAM = subprocess.Popen.__init__


def log(*words: object) -> None:
    with open(os.environ["TRACE_FILE"], "a") as file:
        print(*words, file=file)


class LateImports:
    @staticmethod
    def find_spec(name: str, *_: Any) -> None:
        log("import", os.getpid(), name)


def in_fork() -> None:
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name not in ("_supervise", "_start", "result_of"):
        frame = frame.f_back
    what = "probe" if frame and frame.f_code.co_name == "_start" else "other"
    if frame and frame.f_code.co_name == "_supervise":
        request = frame.f_locals["request"]
        what = type(request).__name__
        what = "Confirm" if what == "RunTrial" and not request.trial.job.is_first else what
    log("fork", os.getpid(), what)
    subprocess.Popen.__init__ = start_program
    sys.meta_path[:] = [x for x in sys.meta_path if x is not LateImports]
    if what != "RunScript":  # its imports are its own
        sys.meta_path.insert(0, LateImports)


def start_program(self: Any, command: Any, *arguments: Any, **keywords: Any) -> None:
    builds = any(str(word).endswith(".cpp") for word in command)
    START_PROGRAM(self, command, *arguments, **keywords)
    # Inductor tries out each set of vector instructions, and processors differ in those.
    if not any("cdll.LoadLibrary" in str(word) for word in command):
        log("program", self.pid, "build" if builds else "other")


os.register_at_fork(after_in_child=in_fork)

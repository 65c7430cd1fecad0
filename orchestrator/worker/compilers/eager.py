"""No compiler at all: a case's ModelNew runs as it is, and is held to its Model."""

from __future__ import annotations

from typing import Any

from orchestrator.worker.compilers.base import Compiler, Function
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.journal import Journal
from orchestrator.worker.portable.case import Case


class Eager(Compiler):
    # A kernel may lay its result out in its own way, and keep attributes of its own.
    promised = frozenset({"mutation", "buffers", "aliasing", "gradients", "types"})
    compiles_on_first_call = runs_as_it_is = True

    def compile(self, case: Case, model: Any, journal: Journal, eager_stream: bool) -> Function:
        self.bare = model
        return model

    def write(self, script: Script, eager_stream: bool) -> None:
        script.finish("model")

"""Run a script's lines in the gate, a few at a time, so that it can look at what they made."""

from __future__ import annotations

import itertools
import linecache
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from orchestrator.model.reports import Failure, Signature
from orchestrator.worker import portable
from orchestrator.worker.compilers.names import resolve
from orchestrator.worker.compilers.script import Script, Traits
from orchestrator.worker.failures import SCRIPT_FILE

# The lines are those that the script of the unreduced case has.
ANY_MODEL = Traits(True, True, True, True, True, original=True, special_values=True)
NO_FAILURE = Failure(Signature("infrastructure", None, ""), "")
_NUMBERS = itertools.count(1)


class LiveScript(Script):
    is_live = True

    def __init__(self, traits: Traits = ANY_MODEL, **variables: Any) -> None:
        super().__init__(traits, NO_FAILURE)
        self.variables = {"__name__": "compile_model", "torch": torch, **variables}
        self.file, self.done = f"{SCRIPT_FILE} {next(_NUMBERS)}>", 0

    def run(self) -> Any:
        """Runs the lines that have not run yet, and returns the artifact."""
        self.lines[self.done : self.done] = dict.fromkeys(self.imports)
        self.imports.clear()
        # Blank lines keep the line numbers, so that a traceback and pdb show the whole script.
        source = "\n" * self.done + "\n".join(self.lines[self.done :])
        self.done = len(self.lines)
        linecache.cache[self.file] = (0, None, [f"{line}\n" for line in self.lines], self.file)
        exec(compile(source, self.file, "exec"), self.variables)
        return self.variables.get(self.artifact)

    def value_of(self, expression: str) -> Any:
        self.run()
        return eval(expression, self.variables)

    def given(self, name: str, expression: str, in_gate: Callable[[], Any]) -> None:
        self.variables[name] = in_gate()

    def quote(self, *functions: Callable[..., Any]) -> None:
        self.variables |= {function.__name__: function for function in functions}

    def finish(self, expression: str) -> None:
        self.assign("result", expression)

    @contextmanager
    def watched(self, watcher: Callable[[Any], Any]) -> Iterator[None]:
        self.run()
        with watcher(self):
            yield
            self.run()

    def use_portable(self, module: str, *names: str) -> None:
        self.use(f"{portable.__name__}.{module}", *names)

    def use_own(self, reference: str) -> str:
        resolve(reference)
        return super().use_own(reference)

"""Name TVM's code that handles a program's operators and, if it can be told, the faulty one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.model.blame import Part
from orchestrator.worker.compilers.tvm import tracing
from orchestrator.worker.compilers.tvm.converters import Audit, Converters
from orchestrator.worker.failures import CannotRun, Failed
from orchestrator.worker.journal import Journal


@dataclass
class Handlers:
    journal: Journal
    converters: Converters | None  # None unless TVM's own importer makes the module
    example: Callable[[], list[Any]]  # its flat inputs
    imported: str = ""
    has_faulty: bool = False
    is_wrong_as_imported: bool = False  # an output is wrong as imported, so no pass need be tried

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            with self.converters.recording() if self.converters else nullcontext():
                yield
        except (Failed, CannotRun):
            raise
        except Exception as error:
            self._raised(error)
            raise

    def after_import(self, module: Any) -> None:
        self.imported = tracing.text_of(module)
        if self.converters:
            self.is_wrong_as_imported = self.audit(self.example()).is_output
        self._name(*tracing.legalisations_of(module))

    def audit(self, inputs: list[Any]) -> Audit:
        audit = self.converters.audit(inputs) if self.converters else Audit()
        self._name_faulty(audit.wrong)
        self._name(*audit.unchecked)
        return audit

    def require_right_import(self, inputs: list[Any]) -> None:
        audit = self.audit(inputs)
        if audit.wrong:
            raise Failed.because("compute", "import", f"{audit.wrong.name} gives a wrong result")
        if audit.unchecked:
            raise CannotRun(f"what {audit.unchecked[0].name} made cannot be evaluated")

    def _raised(self, error: Exception) -> None:
        if self.journal.stage in ("optimize", "build"):
            self._name_faulty(tracing.raiser_of(error))
        elif self.journal.stage == "import" and self.converters and self.converters.used:
            # An earlier converter's wrong result may be what this one refuses.
            self.audit(self.example())
            self._name_faulty(self.converters.unfinished())

    def _name_faulty(self, handler: Part | None) -> None:
        if handler and not self.has_faulty:
            self.has_faulty = True
            self._name(replace(handler, unfinished=True))

    def _name(self, *handlers: Part) -> None:
        for handler in handlers:
            self.journal.touched(replace(handler, after=self.imported))

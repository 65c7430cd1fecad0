"""A PyTorch case's own source as a subject of reduction."""

from __future__ import annotations

import ast
import os
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from orchestrator.model import scopes
from orchestrator.model.reports import Failure
from orchestrator.model.syntax_trees import changed, number
from orchestrator.model.trials import CaseRef, Trial, Variation
from orchestrator.worker.formats.pytorch.bundler import CANDIDATE, Bundler
from orchestrator.worker.formats.pytorch.case_observer import CaseObserver
from orchestrator.worker.formats.pytorch.code_eager import CodeEager, recording
from orchestrator.worker.formats.pytorch.source import DATA
from orchestrator.worker.portable.unseen import UNSEEN_RUNS
from orchestrator.worker.processes.children import result_of
from orchestrator.worker.programs.code import effects
from orchestrator.worker.programs.code.code import Code
from orchestrator.worker.programs.subject import EagerRun, Trace
from orchestrator.worker.scripts.inlined_case import CaseFacts, InlinedCase
from orchestrator.worker.scripts.inlining import CannotInline
from orchestrator.worker.scripts.reproducer import Model, time_limit

T = TypeVar("T")
PATIENCE, PATIENCE_FACTOR = 5, 5  # a cut can make a loop endless


class WholeCode:
    """All of the source may be cut."""

    def __init__(self, bundler: Bundler) -> None:
        assert bundler.request.report.failure
        self.bundler, self.original = bundler, bundler.trial
        self.failure, self.backend = bundler.request.report.failure, bundler.trial.backend
        self.gradients = bundler.request.report.gradients
        self.patience: float | None = None

    def start(self) -> Code:
        code = self.bundler.code
        return replace(code, fixed=effects.operator_contracts(code.tree))

    def flow(self, code: Code) -> EagerRun | None:
        started = time.monotonic()
        found = self._in_child(code, lambda path: self._eager(path).run())
        # The first run is of the uncut case, and sets the limit for all later ones.
        self.patience = self.patience or PATIENCE + PATIENCE_FACTOR * (time.monotonic() - started)
        return found

    def recorded(self, code: Code) -> dict[int, str]:
        return self._in_child(recording(code), lambda path: self._eager(path).recorded()) or {}

    def trace(self, code: Code, failure: Failure) -> Trace | None:
        return self._in_child(code, lambda path: self._eager(path).trace(failure))

    def trial(self, code: Code, folder: Path) -> Trial:
        case = CaseRef(
            "python", str(self._write(code, folder)), None, self.original.case.parameters
        )
        run = self.failure.run
        trial = replace(self.original, case=case, backend=self.backend)
        return replace(trial, runs=max(run, 0) + 1, unseen_inputs=run in UNSEEN_RUNS)

    def write_reproducer(self, code: Code, failure: Failure, folder: Path) -> list[str]:
        """Raises CannotInline."""
        facts = self._facts(code, failure)
        model = InlinedCase(facts, self.original).model(failure, self.gradients)
        if failure.kind == "timeout" and _is_of_loading(failure):
            lines, imports = (
                (time_limit(self.original), *model.first_lines),
                {"import faulthandler"},
            )
            model = replace(model, first_lines=lines, imports=model.imports | imports)
        return self.bundler.write(folder, model, failure, code, facts.opened)

    def _facts(self, code: Code, failure: Failure) -> CaseFacts:
        backend = self.original.backend
        exports = bool(backend.reference) or not self.bundler.compiler.compiles_on_first_call

        def watch(path: Path) -> CaseFacts | CannotInline:
            try:
                return CaseObserver(path, self.original, failure, exports).watch()
            except CannotInline as reason:
                return reason

        found = None if _is_of_loading(failure) else self._in_child(code, watch)
        if isinstance(found, CannotInline):
            raise found
        if found is None and (not _is_of_loading(failure) or self.original.case.parameters):
            raise CannotInline("it does not load as one module")
        return found or _guessed_facts(code)

    def _eager(self, path: Path) -> CodeEager:
        return CodeEager(path, self.original, self.gradients, self.bundler.reads.privacy)

    def _write(self, code: Code, folder: Path) -> Path:
        """In a child. A pickle among the case's data may name one of its neighbours."""
        sys.path.append(str(self.bundler.file.parent))
        (folder / CANDIDATE).write_text(code.runnable(), encoding="utf-8")
        return folder / CANDIDATE

    def _in_child(self, code: Code, work: Callable[[Path], T]) -> T | None:
        """None if the work fails, in whatever way."""
        seconds = min(self.patience or self.original.timeout, self.original.timeout)
        with tempfile.TemporaryDirectory(dir=self.bundler.request.scratch) as name:
            found, _ = result_of(
                lambda: work(self._write(code, Path(name))), seconds, self.original.memory
            )
        return found


@dataclass(frozen=True)
class ReducedGraph:
    model: Model
    folder: Path  # that has its data
    has_own_operators: bool


class AroundGraph(WholeCode):
    """The graph is reduced, and what is left to cut are the settings and operators around it."""

    def __init__(self, bundler: Bundler, graph: ReducedGraph) -> None:
        super().__init__(bundler)
        self.graph = graph

    def start(self) -> Code:
        model = self.graph.model
        fixed = ast.parse(
            "\n".join([*sorted(model.imports), "keep_devices = True", model.definitions])
        )
        own = effects.import_effects(self.bundler.code, self.graph.has_own_operators)
        has = set(map(ast.dump, fixed.body))
        body = [x for x in scopes.apart_from(own.tree, fixed).body if ast.dump(x) not in has]
        imports = fixed.body[: len(model.imports)]
        future = [x for x in body if getattr(x, "module", "") == "__future__"]
        body = [*future, *imports, *body[len(future) :], *fixed.body[len(imports) :]]
        numbers = frozenset(
            number(x) for x in ast.walk(fixed) if not isinstance(x, ast.expr_context)
        )
        tree = ast.Module(body, [])
        return Code(tree, own.files, numbers | effects.operator_contracts(tree))

    def trial(self, code: Code, folder: Path) -> Trial:
        trial = replace(super().trial(code, folder), variation=Variation())
        return replace(trial, runs=1, training=self.gradients, unseen_inputs=False)

    def write_reproducer(self, code: Code, failure: Failure, folder: Path) -> list[str]:
        own = changed(code.tree, body=[x for x in code.tree.body if number(x) not in code.fixed])
        model = replace(self.graph.model, last=failure.call)
        return self.bundler.write(folder, model, failure, code.with_tree(own))

    def _write(self, code: Code, folder: Path) -> Path:
        if (self.graph.folder / DATA).exists():
            os.link(self.graph.folder / DATA, folder / DATA)
        return super()._write(code, folder)


def _is_of_loading(failure: Failure) -> bool:
    """Of the case. A compiler may have a stage of the same name."""
    return failure.in_case and failure.signature.stage == "load"


def _guessed_facts(code: Code) -> CaseFacts:
    """Of a case that fails as it loads, so that the script need only get that far."""
    names = scopes.bound_globals(code.tree)
    model = "Model(*get_init_inputs())" if "get_init_inputs" in names else "Model()"
    facts = CaseFacts("get_model()" if "get_model" in names else model)
    facts.random = {"model": ["torch"], "inputs": ["torch"]}
    if "get_calls" in names:
        raise CannotInline("it does not load")
    return facts

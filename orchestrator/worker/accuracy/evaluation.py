"""The evaluation's inputs, the float model's outputs for them, and other models held to those."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from orchestrator.model.reports import EVALUATE
from orchestrator.model.trials import Backend, Trial
from orchestrator.worker.compilers.base import Compiler, Function
from orchestrator.worker.compilers.fitting import fitting
from orchestrator.worker.failures import Failed
from orchestrator.worker.journal import Journal
from orchestrator.worker.judge.examination import Examination
from orchestrator.worker.portable.accuracy_limits import FIGURE_OF, Figures, measure, outputs_of


def stated_limits(trial: Trial) -> dict[str, float]:
    limits = asdict(trial.limits)
    return {key: limits[key] for key in FIGURE_OF if limits[key] is not None}


class Evaluation:
    def __init__(self, examination: Examination) -> None:
        self.examination, self.case = examination, examination.case
        self.trial, self.journal = examination.trial, examination.journal
        self.compiler, self.limits = examination.compiler, stated_limits(self.trial)
        with self.journal.step("load", "parse"):
            self.calls = self.case.evaluation(self.trial.runs)
            if self.case.defines("get_evaluation") and not self.compiler.compiles_on_first_call:
                self.calls = list(fitting(self.case, self.calls, "get_evaluation"))
            model = examination.new_model()
        with self.journal.step("reference", "parse"):
            self.expected = outputs_of(self.case, model, self.calls)

    def of_compiled(self) -> Figures:
        """Of the model under test. One with a state is compiled again, to start from its first."""
        with self._evaluating():
            if kept := self.examination.compiled.get(False):
                return self.figures(self._checked(kept[0], kept[2], self.journal))
            return self.figures(self.compiled(self.trial.backend)[0])

    def figures(self, function: Function) -> Figures:
        return measure(self.case, self.expected, outputs_of(self.case, function, self.calls))

    def holds(self, function: Function) -> bool:
        return not self.figures(function).broken(self.limits)

    def quantized(self) -> Any:
        """A new copy of the quantized graph, or None."""
        return copy.deepcopy(self.compiler.reference)

    def compiled(self, backend: Backend, model: Any = None) -> tuple[Function, Compiler]:
        """Apart from the test: without checks, and with no trace in its report or its zip."""
        compiler = type(self.compiler)(backend.unchecked())
        aside = Journal(Path(tempfile.mkdtemp(dir=self.journal.folder)), fixed_stage=EVALUATE)
        aside.expected = self.journal.expected
        model = self.examination.new_model() if model is None else model
        with self.case.casting():
            function = Context().run(compiler.compile, self.case, model, aside, False)
        return self._checked(function, compiler, aside), compiler

    def _checked(self, function: Function, compiler: Compiler, journal: Journal) -> Function:
        """A call that fell back on eager would be perfectly accurate."""

        def checked(*args: Any, **kwargs: Any) -> Any:
            output = function(*args, **kwargs)
            compiler.after_call(journal)
            return output

        return checked

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """A script goes through the evaluation for any failure at this stage."""
        self.journal.fixed_stage = EVALUATE
        try:
            with self.journal.step(EVALUATE, "run"):
                yield
        except Failed as failed:
            signature = replace(failed.failure.signature, stage=EVALUATE)
            raise Failed(replace(failed.failure, signature=signature, reducible=False)) from failed
        finally:
            self.journal.fixed_stage = None

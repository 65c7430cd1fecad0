"""Take a PyTorch case through its reference and its compiler, and raise at the first failure."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import torch

from orchestrator.protocol import Failure, Signature, Trial
from orchestrator.worker import cases
from orchestrator.worker.compilers import compiler_class
from orchestrator.worker.compilers.base import Compiler, Function
from orchestrator.worker.failures import Failed
from orchestrator.worker.journal import Journal
from orchestrator.worker.judge.compare import Comparison, Mismatch
from orchestrator.worker.judge.observe import Observation, observe, wants_gradients
from orchestrator.worker.judge.reference import Reference, seed_call
from orchestrator.worker.portable.case import Call

ON_EAGER_STREAM = " on eager's random stream"
IMPORTING = "import_compiler"
MOST_NAMED = 3


class Examination:
    def __init__(self, trial: Trial, journal: Journal) -> None:
        self.trial, self.journal, self.report = trial, journal, journal.report
        compiler = compiler_class(trial.backend.compiler)
        # A compiler's own module runs as it is imported, and may crash or hang there.
        journal.enter(IMPORTING if ":" in trial.backend.compiler else None)
        self.compiler = compiler(trial.backend, trial.fault)
        with journal.step("load", "parse"):
            self.case = cases.open_case(trial, journal.folder, trial.backend.device)
            self.spare_models = [self.case.model(), self.case.model()]
            self.shares_model = self.spare_models[0] is self.spare_models[1]
            gradients = wants_gradients(self.case.calls()[0], trial.training)
        self.aspects = self.compiler.promises() - (set() if gradients else {"gradients"})
        self.judge_by: Compiler | None = None
        if other := trial.backend.reference:
            self.judge_by = compiler_class(other.compiler)(other)
            self.aspects &= self.judge_by.promises()
        self.compiled: dict[bool, tuple[Function, Any, Compiler]] = {}

    def run(self) -> None:
        try:
            with torch.set_grad_enabled("gradients" in self.aspects):
                for run in range(self.trial.runs):
                    self._run(run)
        finally:
            if planted := self.compiler.planted:
                self.report.planted = planted.sites

    def _run(self, run: int) -> None:
        self.journal.position = (run, 0)
        reference = Reference(self.case, run, self.aspects, self._eager)
        with self.journal.step("reference", "parse"):
            reference.take()
            exempt = reference.varying
        self._hold_to(reference, exempt, eager_stream=False)
        if any(exempt) and self.compiler.has_eager_stream and not self.judge_by:
            self._note("the model is random, so its values were judged" + ON_EAGER_STREAM)
            self._hold_to(reference, [set() for _ in exempt], eager_stream=True)
        elif names := sorted(set().union(*exempt)):
            self._note(f"random, so judged by shape and dtype alone: {', '.join(names)}")
        if reference.changes_state or self.case.has_sequence:
            self.compiled.clear()

    def _eager(self) -> tuple[Function, Any]:
        model = self._model()
        return model, model

    def _model(self) -> Any:
        """A new one each time, even if get_model() hands out the same."""
        model = self.spare_models.pop() if self.spare_models else self.case.model()
        return copy.deepcopy(model) if self.shares_model else model

    def _hold_to(self, eager: Reference, exempt: list[set[str]], eager_stream: bool) -> None:
        journal, run = self.journal, eager.run
        if eager_stream not in self.compiled:
            with journal.step("load", "parse"):
                model = self._model()
            compiler = self.compiler if not eager_stream else copy.copy(self.compiler)
            journal.expected = eager.observations[0]
            function = compiler.compile(self.case, model, journal, eager_stream)
            self.compiled[eager_stream] = function, model, compiler
        function, model, compiler = self.compiled[eager_stream]
        reference = self._reference(eager, compiler)
        with journal.step("load", "parse"):
            calls = self.case.calls(run)
        for index, call in enumerate(calls):
            journal.position = (run, index)
            actual = self._call(compiler, function, model, call)
            journal.enter("judge")
            comparison = self._comparison(eager, index, exempt[index], eager_stream)
            mismatches = comparison.mismatches(actual, reference.observations[index])
            if mismatches or not (run or index or eager_stream):
                self.report.statistics = comparison.statistics
            for name in comparison.excused:
                self._note(f"{name} is out of tolerance, but about as close to float64 as eager")
            if mismatches:
                raise self._wrong(mismatches, reference, eager_stream)

    def _call(self, compiler: Compiler, function: Function, model: Any, call: Call) -> Observation:
        if compiler.compiles_on_first_call:
            with self.journal.step("load", "parse"):
                for tensor, axis, _ in self.case.dynamic_dimensions(model, call):
                    torch._dynamo.maybe_mark_dynamic(tensor, axis)
        seed_call(*self.journal.position)
        self.journal.enter("run")
        try:
            actual = observe(function, model, call, self.aspects)
        except Failed:
            raise
        except Exception as error:
            raise compiler.failed_while_running(error, self.journal) from error
        compiler.after_call(self.journal)
        return actual

    def _reference(self, eager: Reference, compiler: Compiler) -> Reference:
        """Eager, unless a quantized graph or another backend takes its place."""
        if not (self.judge_by or compiler.reference):
            return eager

        def make() -> tuple[Function, Any]:
            if self.judge_by:
                model, quiet = self._model(), Journal(self.journal.folder, fixed_stage="reference")
                quiet.expected = self.journal.expected
                return self.judge_by.compile(self.case, model, quiet, False), model
            quantized = copy.deepcopy(compiler.reference)
            assert quantized
            return quantized, quantized

        reference = Reference(self.case, eager.run, self.aspects, make)
        with self.journal.step("reference", "run"):
            reference.take()
        return reference

    def _comparison(
        self, eager: Reference, index: int, exempt: set[str], eager_stream: bool
    ) -> Comparison:
        tolerance, steps = self.trial.tolerance, self.compiler.steps
        names = eager.observations[index].outputs
        qtol = 1 if tolerance.qtol is None else tolerance.qtol
        slack = {name: qtol * step for name, step in zip(names, steps, strict=False)}

        def second_opinion() -> Observation | None:
            # In float64 the random stream is another, and a stated qtol is meant to the step.
            if eager_stream or (steps and tolerance.qtol is not None) or not eager.in_float64:
                return None
            return eager.in_float64[index]

        return Comparison(tolerance, second_opinion, exempt, slack)

    def _wrong(self, found: list[Mismatch], reference: Reference, eager_stream: bool) -> Failed:
        run, index = self.journal.position
        first = found[0]
        with self.journal.step("reference", "parse"):
            if first.name in reference.unrepeatable(index):
                message = f"{first.name} differs between two runs of the reference"
                return Failed.because("parse", "reference", message)
        where = f"run {run}, " * bool(run) + f"call {index}, " * self.case.has_sequence
        message = f"{where}{first.name}: {first.text}"
        if others := [f"{x.name} ({x.aspect})" for x in found[1:]]:
            more = f" and {len(others) - MOST_NAMED} more" * (len(others) > MOST_NAMED)
            message += f"; also wrong: {', '.join(others[:MOST_NAMED])}{more}"
        signature = Signature("compute", "run", first.aspect + ON_EAGER_STREAM * eager_stream)
        details = "\n".join(f"{x.name}: {x.text}" for x in found[1:])
        outputs = list(reference.observations[index].outputs)
        output = outputs.index(first.name) if first.name in outputs else None
        every = tuple(replace(x, run=run, call=index) for x in found)
        failure = Failure(signature, message, details, output=output, bounds=first.bounds)
        return Failed(replace(failure, mismatches=every))

    def _note(self, text: str) -> None:
        if text not in self.report.notes:
            self.report.notes.append(text)

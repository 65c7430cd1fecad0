"""Take a Relax case through level 0 and the level under test, and raise at the first failure."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from orchestrator.model.mismatch import Mismatch
from orchestrator.model.trials import Tolerance, Trial
from orchestrator.worker.compilers.tvm.compiler import make_pass
from orchestrator.worker.failures import Failed
from orchestrator.worker.formats.relax import loading
from orchestrator.worker.formats.relax.case import PASSES, invalid, read_case, reference_of
from orchestrator.worker.formats.relax.compiler import RelaxCompiler, Run
from orchestrator.worker.formats.relax.false_alarms import (
    Float64Trace,
    NearbyRuns,
    observed,
    without_reference_nan,
)
from orchestrator.worker.formats.relax.loading import Loaded
from orchestrator.worker.formats.relax.writing import Source
from orchestrator.worker.journal import Journal
from orchestrator.worker.judge.blind_spots import proves_nothing
from orchestrator.worker.judge.compare import Comparison
from orchestrator.worker.judge.examination import PROVES_NOTHING
from orchestrator.worker.judge.observe import Observation
from orchestrator.worker.judge.verdict import wrong_result

MOST_SHOWN_ELEMENTS = 64


class RelaxExamination:
    def __init__(self, trial: Trial, journal: Journal) -> None:
        self.trial, self.journal, self.report = trial, journal, journal.report
        with journal.step("load", "parse"):
            self.case = read_case(trial)
            for name in self.case.passes or ():
                _require_pass(name)
            self.loaded = loading.load(self.case)
            self.module = self.loaded.bound()
        self.backend = self.case.tested(trial.backend)

    def run(self) -> None:
        compiler, inputs = RelaxCompiler(self.backend, self.trial.fault), _listed(self.loaded)
        compiler.refuse_unknown_parts()
        if self.backend.stop:
            self._compile_only(compiler, inputs)
        self.reference = self._reference(self.module, inputs)
        expected = self._expected(inputs)
        try:
            compiled = compiler.compile_module(self.module, inputs, self.journal)
        finally:
            self.report.planted = compiler.planted.sites if compiler.planted else None
        found: list[Mismatch] = []
        references: list[Observation] = []
        for run in range(self.trial.runs):
            self.journal.position = (run, 0)
            if run:
                with self.journal.step("load", "parse"):
                    self.loaded = loading.load(self.case, run, self.loaded.module)
                expected = self._expected(_listed(self.loaded))
            references += observed(expected)
            with self.journal.step("run", "run"):
                actual = compiled(_listed(self.loaded))
            self.journal.enter("judge")
            wrong = [replace(x, run=run) for x in self._judge(actual, expected, is_first=not found)]
            if wrong and not found:
                shown = _shown(wrong, actual, expected)
            found += wrong
        if found:
            self.journal.position = (found[0].run, 0)
            failure = wrong_result(found, list(observed(expected)[0].outputs), False).failure
            raise Failed(replace(failure, traceback=shown))
        if not self.trial.trivial_reference and (result := proves_nothing(references)):
            self.journal.position = (0, 0)
            raise Failed.because("parse", "reference", PROVES_NOTHING.format(result))

    def _compile_only(self, compiler: RelaxCompiler, inputs: list[torch.Tensor]) -> None:
        """A probe for a fault in a pass needs no build, unless it finds the fault."""
        try:
            compiler.compile_module(self.module, inputs, self.journal)
        except Failed:
            self.reference = self._reference(self.module, inputs)
            self._expected(inputs)
            raise

    def _reference(self, module: Any, inputs: list[torch.Tensor]) -> Run:
        compiler = RelaxCompiler(reference_of(self.backend), inspected=False)
        if self.backend.reference:
            compiler.refuse_unknown_parts()
        self.journal.enter("reference")
        quiet = Journal(self.journal.folder, self.journal.debug, fixed_stage="reference")
        return compiler.compile_module(module, inputs, quiet)

    def _expected(self, inputs: list[torch.Tensor]) -> list[Any]:
        with self.journal.step("reference", "run"):
            expected = self.reference(inputs)
        self._require_repeatable(inputs, expected)
        return expected

    def _require_repeatable(self, inputs: list[torch.Tensor], expected: list[Any]) -> None:
        with self.journal.step("reference", "parse"):
            again = self.reference(inputs)
        for found in Comparison(observed(again), observed(expected), Tolerance()).mismatches():
            message = f"{found.name} differs between two runs of the reference"
            raise Failed.because("parse", "reference", message)

    def _judge(self, actual: list[Any], expected: list[Any], is_first: bool) -> list[Mismatch]:
        plain = Comparison(observed(actual), observed(expected), self.trial.tolerance)
        found = plain.mismatches()
        if found and all(mismatch.aspect == "values" for mismatch in found):
            plain, found = self._beyond_doubt(actual, expected)
        if is_first and (found or not self.journal.position[0]):
            self.report.statistics = plain.statistics.get(0, [])
        return found

    def _beyond_doubt(
        self, actual: list[Any], expected: list[Any]
    ) -> tuple[Comparison, list[Mismatch]]:
        trace = Float64Trace(self.loaded)
        if op := trace.out_of_range():
            message = f"{op.target} has an index out of range, so the result is undefined"
            raise Failed.because("parse", "reference", message)
        comparison = self._compared(self.reference, self.loaded, trace, actual, expected)
        found = comparison.mismatches()
        self._require_repeatable(_listed(self.loaded), expected)
        self.report.notes += comparison.notes
        self.report.caveats += comparison.caveats
        if any(torch.is_tensor(x) and x.isnan().any() for x in expected):
            self.report.caveats.append("where the reference is NaN, nothing was compared")
        if found and (program := trace.without_garbage()):
            wrong = self._still_wrong(Source(program).loaded(), {x.name for x in found})
            for name in (x.name for x in found if x.name not in wrong):
                reason = "by what it makes of a NaN or of a cast out of range"
                self.report.notes.append(f"{name} is out of tolerance, but only {reason}")
            found = [mismatch for mismatch in found if mismatch.name in wrong]
        return comparison, found

    def _compared(
        self,
        reference: Run,
        loaded: Loaded,
        trace: Float64Trace,
        actual: list[Any],
        expected: list[Any],
    ) -> Comparison:
        oracle = NearbyRuns(reference, _listed(loaded), trace)
        actual = without_reference_nan(actual, expected)
        return Comparison(observed(actual), observed(expected), self.trial.tolerance, oracle)

    def _still_wrong(self, loaded: Loaded, wrong: set[str]) -> set[str]:
        """If the cleaned module does not run, it excuses nothing."""
        module, inputs = loaded.bound(), _listed(loaded)
        quiet = Journal(self.journal.folder, fixed_stage="judge")
        compiler = RelaxCompiler(self.backend, self.trial.fault, inspected=False)
        try:
            reference = self._reference(module, inputs)
            actual = compiler.compile_module(module, inputs, quiet)(inputs)
            again = self._compared(
                reference, loaded, Float64Trace(loaded), actual, reference(inputs)
            )
            return {x.name for x in again.mismatches()}
        except Exception:
            return wrong


def _shown(found: list[Mismatch], actual: list[Any], expected: list[Any]) -> str:
    got, wanted = observed(actual)[0].outputs, observed(expected)[0].outputs
    torch.set_printoptions(precision=7, threshold=MOST_SHOWN_ELEMENTS)
    return "\n\n".join(
        f"{x.name}: {x.text}\nexpected: {wanted.get(x.name, expected)}"
        f"\nactual: {got.get(x.name, actual)}"
        for x in found
    )


def _listed(loaded: Loaded) -> list[torch.Tensor]:
    return list(loaded.inputs.values())


def _require_pass(name: str) -> None:
    try:
        make_pass(name)
    except Failed as failed:
        raise invalid(f"{PASSES}: {failed}") from None

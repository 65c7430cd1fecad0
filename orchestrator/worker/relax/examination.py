"""Take a Relax case through level 0 and the level under test, and raise at the first failure."""

from __future__ import annotations

from typing import Any

import torch

from orchestrator.protocol import Failure, Signature, Tolerance, Trial
from orchestrator.worker.compilers.tvm import make_pass
from orchestrator.worker.failures import Failed
from orchestrator.worker.journal import Journal
from orchestrator.worker.judge.compare import Comparison, Mismatch
from orchestrator.worker.judge.observe import Observation
from orchestrator.worker.relax import loading
from orchestrator.worker.relax.case import PASSES, invalid, read_case, reference_of
from orchestrator.worker.relax.compiler import RelaxCompiler, Run
from orchestrator.worker.relax.doubts import Doubts, unsettled
from orchestrator.worker.relax.loading import Loaded
from orchestrator.worker.relax.writing import Source

MOST_SHOWN_ELEMENTS = 64


class Examination:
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
        if self.backend.stop:
            self._compile_only(compiler, inputs)
        self.reference = self._reference(self.module, inputs)
        expected = self._expected(inputs)
        try:
            compiled = compiler.compile_module(self.module, inputs, self.journal)
        finally:
            self.report.planted = compiler.planted.sites if compiler.planted else None
        for run in range(self.trial.runs):
            self.journal.position = (run, 0)
            if run:
                with self.journal.step("load", "parse"):
                    self.loaded = loading.load(self.case, run, self.loaded.module)
                expected = self._expected(_listed(self.loaded))
            with self.journal.step("run", "run"):
                actual = compiled(_listed(self.loaded))
            self.journal.enter("judge")
            self._judge(actual, expected)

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
        for found in Comparison(Tolerance()).mismatches(_observed(again), _observed(expected)):
            message = f"{found.name} differs between two runs of the reference"
            raise Failed.because("parse", "reference", message)

    def _judge(self, actual: list[Any], expected: list[Any]) -> None:
        comparison = Comparison(self.trial.tolerance)
        found = comparison.mismatches(_observed(actual), _observed(expected))
        if found or not self.journal.position[0]:
            self.report.statistics = comparison.statistics
        if found and all(mismatch.aspect == "values" for mismatch in found):
            found = self._beyond_doubt(found, actual, expected)
        if found:
            raise self._wrong(found, actual, expected)

    def _beyond_doubt(
        self, found: list[Mismatch], actual: list[Any], expected: list[Any]
    ) -> list[Mismatch]:
        doubts = Doubts(self.loaded)
        if op := doubts.out_of_range():
            message = f"{op.target} has an index out of range, so the result is undefined"
            raise Failed.because("parse", "reference", message)
        wrong = self._unexcused(self.reference, self.loaded, doubts, actual, expected)
        self._require_repeatable(_listed(self.loaded), expected)
        reason = "by rounding, or where the reference is NaN"
        if wrong and (program := doubts.without_garbage()):
            wrong &= self._still_wrong(Source(program).loaded(), wrong)
            reason = "by what it makes of a NaN or of a cast out of range"
        for name in (x.name for x in found if x.name not in wrong):
            self.report.notes.append(f"{name} is out of tolerance, but only {reason}")
        return [mismatch for mismatch in found if mismatch.name in wrong]

    def _unexcused(
        self, reference: Run, loaded: Loaded, doubts: Doubts, actual: list[Any], expected: list[Any]
    ) -> set[str]:
        with self.journal.step("reference", "run"):
            settled = unsettled(reference, _listed(loaded), actual, expected)
        self.journal.enter("judge")
        precise = doubts.precise_outputs()
        comparison = Comparison(self.trial.tolerance, lambda: _observed(precise or []))
        return {x.name for x in comparison.mismatches(_observed(settled), _observed(expected))}

    def _still_wrong(self, loaded: Loaded, wrong: set[str]) -> set[str]:
        """If the cleaned module does not run, it excuses nothing."""
        module, inputs = loaded.bound(), _listed(loaded)
        quiet = Journal(self.journal.folder, fixed_stage="judge")
        compiler = RelaxCompiler(self.backend, self.trial.fault, inspected=False)
        try:
            reference = self._reference(module, inputs)
            actual = compiler.compile_module(module, inputs, quiet)(inputs)
            return self._unexcused(reference, loaded, Doubts(loaded), actual, reference(inputs))
        except Exception:
            return wrong

    def _wrong(self, found: list[Mismatch], actual: list[Any], expected: list[Any]) -> Failed:
        first, run = found[0], self.journal.position[0]
        message = f"run {run}, " * bool(run) + f"{first.name}: {first.text}"
        if len(found) > 1:
            message += f"; also wrong: {', '.join(x.name for x in found[1:4])}"
        got, wanted = _observed(actual).outputs, _observed(expected).outputs
        torch.set_printoptions(precision=7, threshold=MOST_SHOWN_ELEMENTS)
        details = "\n\n".join(
            f"{x.name}: {x.text}\nexpected: {wanted.get(x.name, expected)}"
            f"\nactual: {got.get(x.name, actual)}"
            for x in found
        )
        output = list(wanted).index(first.name) if first.name in wanted else None
        signature = Signature("compute", "run", first.aspect)
        return Failed(Failure(signature, message, details, output=output, bounds=first.bounds))


def _listed(loaded: Loaded) -> list[torch.Tensor]:
    return list(loaded.inputs.values())


def _observed(outputs: list[Any]) -> Observation:
    named = {f"output {index}": value for index, value in enumerate(outputs)}
    return Observation(f"{len(outputs)} outputs", named, set())


def _require_pass(name: str) -> None:
    try:
        make_pass(name)
    except Failed as failed:
        raise invalid(f"{PASSES}: {failed}") from None

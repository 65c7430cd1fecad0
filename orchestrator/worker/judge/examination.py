"""Take a PyTorch case through its reference and its compiler, and raise if anything is wrong."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from orchestrator.model.device_names import is_cpu
from orchestrator.model.kernel_inputs import KernelInput
from orchestrator.model.mismatch import ON_EAGER_STREAM, Mismatch
from orchestrator.model.reports import Failure
from orchestrator.model.trials import Trial
from orchestrator.worker import cases
from orchestrator.worker.compilers import compiler_class
from orchestrator.worker.compilers.base import Compiler, Function
from orchestrator.worker.device_failures import note_if_out_of_memory
from orchestrator.worker.failures import CannotRun, Failed, root_cause
from orchestrator.worker.journal import Journal
from orchestrator.worker.judge import blind_spots, custom_operators, locating, repeats
from orchestrator.worker.judge.aspects.errors import RAISES
from orchestrator.worker.judge.compare import Comparison
from orchestrator.worker.judge.loss import lossy_twin
from orchestrator.worker.judge.observe import (
    OWN_BACKWARD,
    Observation,
    Observer,
    judged_aspects,
    needs_autograd,
    wants_gradients,
)
from orchestrator.worker.judge.oracle import Run
from orchestrator.worker.judge.precision import Precision
from orchestrator.worker.judge.reference import Made, Reference, seed_call
from orchestrator.worker.judge.repeats import Repeats
from orchestrator.worker.judge.same_draws import draws_as_eager
from orchestrator.worker.judge.verdict import wrong_result
from orchestrator.worker.portable.case import NO_AUTOGRAD, Call, Case
from orchestrator.worker.portable.pairing import Renamed
from orchestrator.worker.portable.unseen import RESIZED, SIGNED, UNSEEN_RUNS

IMPORTING = "import_compiler"
NO_KERNEL = 'the case defines no ModelNew, so the compiler "eager" would hold it to itself'
PROVES_NOTHING = (
    "the result in eager is {} in every run, so no compiler could fail. Give the case inputs and "
    "weights with a real result, or set trivial_reference = true if this is what it tests"
)


class Examination:
    def __init__(self, trial: Trial, journal: Journal, case: Case | None = None) -> None:
        self.trial, self.journal, self.report = trial, journal, journal.report
        compiler = compiler_class(trial.backend.compiler)
        # A compiler's own module runs as it is imported, and may crash or hang there.
        journal.enter(IMPORTING if ":" in trial.backend.compiler else None)
        self.compiler = compiler(trial.backend, trial.fault)
        with journal.step("load", "parse"):
            self.case = case or cases.open_case(trial, journal.folder, trial.backend.device)
            self.case.autocast = trial.autocast
            self.is_kernel = self.compiler.runs_as_it_is and self.case.has_kernel
            self.spare_models = [self._made_model(), self._made_model()]
            self.shares_model = self.spare_models[0] is self.spare_models[1]
            self.first_calls = self.case.calls()
            exec("\n".join(trial.precision), {"torch": torch})
            self.precision = Precision.now()
            journal.note_precision(self.precision.lines())
            gradients = wants_gradients(self.first_calls[0], trial.training)
            if self.case.has_artifact:
                self.compiler.accept(self.case.artifact(), journal)
        if self.case.has_kernel:
            journal.note_kernel_inputs((KernelInput(backward=gradients),) if self.is_kernel else ())
        self.compiler.refuse_unknown_parts()
        if trial.wants_leads:
            self.compiler.prepare_to_locate()
        waived = {"survival": False} if self.compiler.reuses_outputs() else {}
        self.aspects = judged_aspects(self.compiler.promises(), waived | trial.backend.promises)
        self.may_replay = "survival" not in self.aspects or not is_cpu(trial.backend.device)
        self.may_vary = repeats.may_vary(trial, self.case, self.may_replay)
        if not gradients:
            self.aspects.discard("gradients")
        self.judge_by: Compiler | None = None
        if other := trial.backend.reference:
            self.judge_by = compiler_class(other.compiler)(other)
            self.judge_by.refuse_unknown_parts()
            theirs = judged_aspects(self.judge_by.promises(), other.promises)
            if unjudged := sorted(self.aspects - theirs):
                self.caveat(f"its reference backend does not promise {', '.join(unjudged)}")
            self.aspects &= theirs
        if trial.training and "gradients" not in self.aspects:
            self.caveat("gradients were not judged, since the backend does not promise them")
        if trial.raises:
            self.aspects.add(RAISES.name)
        if "gradients" in self.aspects:
            journal.note_gradients()
        self.compiled: dict[bool, tuple[Function, Any, Compiler]] = {}
        self.found: list[Mismatch] = []
        self.outputs: list[str] = []  # of the first wrong call
        self.has_ended = False  # an error came after a wrong result
        self.first: Reference | None = None  # of run 0. The others would each keep a model alive
        self.expected: list[Run] = []  # what eager gave, for each reference
        self.hints: list[str] = []  # to follow the message of a wrong result
        self.changes_state = False  # eager did
        self.has_effects = False  # eager changed its inputs or its state

    def run(self) -> None:
        """The case as it is written. A wrong result is kept for `conclude`."""
        try:
            with self.going_on():
                for run in range(self.trial.runs):
                    self.journal.position = (run, 0)
                    with self.journal.step("reference", "parse"):
                        eager = self._eager_run(run) if run else self._first_eager_run()
                    self._judge(eager)
                self.compiler.after_runs(self.journal)
                if self.trial.variation.signed:
                    self.judge_signed()
                if self.trial.variation.resized:
                    self.judge_runs((RESIZED,))
        finally:
            if planted := self.compiler.planted:
                self.report.planted = planted.sites

    def conclude(self) -> Failure | None:
        """The wrong result, if any. Raises for a reference with which none could have been."""
        seen = [observation for run in self.expected for observation in run]
        for text in blind_spots.blind_spots(seen, self.is_kernel and self.has_effects):
            self.caveat(text)
        ends = ([seen[0], run[-1]] for run in self.expected)
        if self.tries_unseen and not any(map(blind_spots.differ, ends)):
            self.caveat("no second input gave another result, so a constant would have passed")
        if self.found:
            first = self.found[0]
            self.journal.position = first.rounds.end if first.rounds else (first.run, first.call)
            if first.rounds and self.is_kernel:
                self.journal.note_kernel_inputs(repeats.for_kernel("gradients" in self.aspects))
            wrong = wrong_result(self.found, self.outputs, self.case.has_sequence).failure
            return replace(wrong, message="".join([wrong.message, *self.hints]))
        self.journal.position = (0, 0)
        result = blind_spots.proves_nothing(seen)
        if result and not (self.has_effects or self.trial.trivial_reference):
            raise Failed.because("parse", "reference", PROVES_NOTHING.format(result))
        return None

    @property
    def has_one_call(self) -> bool:
        return len(self.first_calls) == 1

    @property
    def tries_unseen(self) -> bool:
        has_own_runs = self.is_kernel and self.trial.varied_runs
        return self.trial.unseen_inputs and not (self.trial.raises or has_own_runs)

    @contextmanager
    def going_on(self) -> Iterator[None]:
        """Goes on after a wrong result, so that a known one hides no other."""
        try:
            with torch.set_grad_enabled(needs_autograd(self.aspects)):
                yield
        except Failed as failed:
            later = failed.failure
            if not self.found or later.kind in ("parse", "infrastructure"):
                raise
            self.has_ended = True
            self.found.append(
                Mismatch(later.kind, "a later call", later.signature.cause, *self.journal.position)
            )

    def judge_signed(self) -> None:
        # A model that must be compiled anew meets its example first, as it does in a script.
        runs = (0, SIGNED) if self.has_one_call and not self.compiled else (SIGNED,)
        before = len(self.found)
        try:
            self.judge_runs(runs)
        finally:
            self.found[before:] = [x for x in self.found[before:] if x.run == SIGNED]

    def judge_runs(self, runs: tuple[int, ...]) -> None:
        """One after another, on one model."""
        self.journal.position = (runs[-1], 0)
        with self.journal.step("reference", "parse"):
            eager = self._eager_run(*runs)
        self._judge(eager)

    def _judge(self, eager: Reference) -> None:
        if not self.expected:
            self.first = eager
            self._say_what_both_sides_share(eager)
        self.expected.append(eager.observations)
        self.changes_state |= eager.changes_state
        self.has_effects |= eager.changes_state or eager.changes_inputs
        random = self._hold_to(eager, eager_stream=False)
        if random and self.compiler.has_eager_stream and not self.judge_by:
            self._hold_to(eager, eager_stream=True)
            random = {}
        for name, changes_form in random.items():
            self.caveat(blind_spots.about_random(name, changes_form))
        if eager.changes_state or self.case.has_sequence:
            self.compiled.clear()

    def _say_what_both_sides_share(self, eager: Reference) -> None:
        def run() -> None:
            model = self.new_model()
            observer = Observer(model, model, self.aspects, around=self.case.casting)
            for _, call in eager.calls():
                observer.observe(call)

        trial = self.trial
        is_judged = self.case.has_kernel and not self.is_kernel
        if not (is_judged or trial.job.is_probe or trial.case.kind.is_built_in):
            for name in custom_operators.called_by(run):
                self.caveat(custom_operators.NOT_JUDGED.format(name))
        if self.compiler.runs_as_it_is and not (self.is_kernel or self.judge_by):
            raise CannotRun(NO_KERNEL)

    def _first_eager_run(self) -> Reference:
        try:
            return self._examples()
        except RuntimeError as error:
            if NO_AUTOGRAD not in str(error) or needs_autograd(self.aspects):
                raise
        self.aspects.add(OWN_BACKWARD)
        self.journal.note_gradients()
        return self._examples()

    def _examples(self) -> Reference:
        eager = None
        if self.tries_unseen and self.has_one_call:
            eager = self._with_unseen_input()
        eager = eager or self._eager_run(0)
        if self.may_replay and eager.changes_state:
            # Its calls cannot be repeated without eager's. A cache may be full before their end.
            with suppress(Exception):
                eager = self._eager_run(*eager.runs * repeats.REPLAYING_ROUNDS)
        if self.may_replay and not self.has_one_call and not repeats.has_equal_shapes(eager):
            self.caveat(repeats.NO_REPLAY)
        if self.trial.raises and not any(seen.raised for seen in eager.observations):
            raise Failed.because("parse", "reference", "raises = true, but eager raises nothing")
        return eager

    def _with_unseen_input(self) -> Reference | None:
        """The first that eager takes, and that changes the result without making it NaN."""
        fallback = None
        for unseen in UNSEEN_RUNS:
            with suppress(Exception):
                eager = self._eager_run(0, unseen)
                if not blind_spots.has_new_nan(eager.observations):
                    if blind_spots.differ(eager.observations):
                        return eager
                    fallback = eager
        return fallback

    def _eager_run(self, *runs: int) -> Reference:
        def make() -> Made:
            model = self.new_model()
            return model, model

        reference = self._reference(runs, make)
        reference.take()
        return reference

    def _reference(self, runs: tuple[int, ...], make: Callable[[], Made]) -> Reference:
        given: dict[str, Any] = {"around": self.case.casting, "new_model": self.new_model}
        return Reference(self.case, runs, self.aspects, make, self.precision, **given)

    def new_model(self) -> Any:
        """A new one each time, even if get_model() hands out the same."""
        try:
            model = self.spare_models.pop() if self.spare_models else self._made_model()
            return copy.deepcopy(model) if self.shares_model else model
        except RuntimeError as error:
            note_if_out_of_memory(error)
            raise

    def _made_model(self) -> Any:
        """A ModelNew that is compiled is held to itself in eager, once it was held to Model."""
        return self.case.reference_model() if self.is_kernel else self.case.model()

    def _hold_to(self, eager: Reference, eager_stream: bool) -> dict[str, bool]:
        """Returns the values that are random."""
        journal = self.journal
        if eager_stream not in self.compiled:
            with journal.step("load", "parse"):
                model = self.case.model() if self.is_kernel else self.new_model()
            compiler = self.compiler if not eager_stream else copy.copy(self.compiler)
            journal.expected, journal.position = eager.observations[0], (eager.runs[0], 0)
            try:
                with self.case.casting():
                    function = compiler.compile(self.case, model, journal, eager_stream)
            except Failed as failed:
                if not all(self._answers(seen, failed.failure) for seen in eager.observations):
                    raise
                return {}
            self.compiled[eager_stream] = function, model, compiler
        function, model, compiler = self.compiled[eager_stream]
        oracle = self._quantized(eager, compiler) if compiler.reference else eager
        oracle.lossy = lossy_twin(compiler.loss, self.case, self.trial)
        expected = self._other_backend(eager) if self.judge_by else oracle.observations
        with journal.step("load", "parse"):
            calls = eager.calls()
        weights = Renamed(model, self.case.pairs) if self.is_kernel else model
        observer = Observer(function, weights, self.aspects, around=self.case.casting)
        actual: Run = []
        places, was_wrong = [place for place, _ in calls], bool(self.found)
        try:
            for journal.position, call in calls:
                actual.append(self._call(compiler, observer, call, expected[len(actual)]))
        finally:
            # Also when a later call fails: those before it have their say first.
            journal.enter("judge")
            oracle.on_one_stream = eager_stream
            comparison = Comparison(actual, expected, self.trial.tolerance, oracle, self.is_kernel)
            self._weigh(comparison, oracle, places, eager_stream)

        def one_round() -> Run:
            again: Run = []
            with journal.step("load", "parse"):
                fresh = eager.calls()  # the first are still alive, so these lie elsewhere
            for journal.position, call in fresh:
                again.append(self._call(compiler, observer, call, expected[len(again)]))
            return again

        is_due = self.may_vary and (self.found or eager is self.first or self.trial.job.is_probe)
        if is_due and not (was_wrong or comparison.random or oracle.changes_state):
            self._repeat(Repeats(comparison, oracle, places), one_round, eager_stream)
        if self.found and not was_wrong:
            locating.of_wrong_value(compiler, observer, eager, self.trial, self.report)
        # One that interprets the graph draws from torch's generator, and can be held to each value.
        may_share = not (compiler.has_eager_stream or self.judge_by)
        if comparison.random and may_share and self._draws_as(oracle, observer):
            oracle.on_one_stream = True
            comparison = Comparison(actual, expected, self.trial.tolerance, oracle, self.is_kernel)
            self._weigh(comparison, oracle, places, eager_stream=True)
        return comparison.random

    def _repeat(self, made: Repeats, one_round: Callable[[], Run], eager_stream: bool) -> None:
        try:
            made.make(one_round, self.may_replay, is_wrong=bool(self.found))
        except Failed as failed:
            if not self.found:
                self.journal.position = made.places[-1]
                raise Failed(
                    replace(failed.failure, rounds=made.for_script())
                ) from failed.__cause__
        self.journal.enter("judge")
        if made.differing and not self.found:
            self._keep(*made.beyond_noise(), made.places, eager_stream)
        if self.found:
            self.found[0] = made.marked(self.found[0], self.has_one_call)
        elif made.differing:
            self.note(repeats.HARMLESS)

    def _draws_as(self, oracle: Reference, compiled: Observer) -> bool:
        def once(observer: Observer) -> Callable[[], Observation]:
            return partial(observer.observe, oracle.calls()[-1][1])

        eager = Observer(*oracle.made, self.aspects, around=self.case.casting)
        return draws_as_eager(once(compiled), once(eager))

    def _call(
        self, compiler: Compiler, observer: Observer, call: Call, expected: Observation
    ) -> Observation:
        if compiler.compiles_on_first_call:
            with self.journal.step("load", "parse"):
                for tensor, axis, _ in self.case.dynamic_dimensions(observer.model, call):
                    compiler.mark_dynamic(tensor, axis)
        seed_call(*self.journal.position)
        self.journal.enter("run")
        compiler.before_call()
        try:
            actual = observer.observe(call)
        except Failed:
            raise
        except Exception as error:
            failed = compiler.failed_while_running(error, self.journal)
            if not self._answers(expected, failed.failure):
                locating.of_error(compiler, error, self.trial, self.report)
                raise failed from error
            compiler.after_error()
            return Observation.of_error(root_cause(error))
        compiler.after_call(self.journal)
        return actual

    def _answers(self, expected: Observation, failure: Failure) -> bool:
        """Whether this is the compiled side's form of eager's error, and no fault of its own."""
        stage, is_alike = (
            failure.signature.stage,
            expected.raised.partition(":")[0] == failure.exception,
        )
        is_tracing = any(stage == first.name for first in self.compiler.stages[:1])
        fits = failure.kind == "run" or (failure.kind == "compile" and (is_tracing or is_alike))
        if not (expected.raised and fits):
            return False
        self.note(f"eager raises {expected.raised}; {stage} raises {failure.message:.200}")
        return True

    def _weigh(
        self, comparison: Comparison, oracle: Reference, places: list, eager_stream: bool
    ) -> None:
        mismatches = comparison.mismatches()
        with self.journal.step("reference", "parse"):
            if key := comparison.doubted and oracle.unrepeatable(comparison.doubted):
                message = f"{key[2]} differs between two runs of the reference"
                raise Failed.because("parse", "reference", message)
        if eager_stream:
            self.note("the model is random, so its values were judged" + ON_EAGER_STREAM)
        for text in comparison.notes:
            self.note(text)
        for text in (*comparison.caveats, *oracle.caveats):
            self.caveat(text)
        if not (self.found or oracle.runs[0] or eager_stream):
            self.report.statistics = comparison.statistics.get(0, [])
        mismatches = [repeats.if_late(x, places) for x in mismatches]
        self._keep(comparison, mismatches, places, eager_stream)

    def _keep(
        self, comparison: Comparison, mismatches: list[Mismatch], places: list, eager_stream: bool
    ) -> None:
        if mismatches and not self.found:
            self.report.statistics = comparison.statistics.get(mismatches[0].call, [])
            self.outputs = list(comparison.expected[mismatches[0].call].outputs)
        for mismatch in mismatches:
            (run, call), aspect = places[mismatch.call], mismatch.aspect
            aspect += ON_EAGER_STREAM if eager_stream else ""
            self.found.append(replace(mismatch, run=run, call=call, aspect=aspect))

    def _quantized(self, eager: Reference, compiler: Compiler) -> Reference:
        def make() -> Made:
            quantized = copy.deepcopy(compiler.reference)
            assert quantized
            return quantized, quantized

        return self._taken(self._reference(eager.runs, make))

    def _other_backend(self, eager: Reference) -> Run:
        def make() -> Made:
            assert self.judge_by
            model, quiet = self.new_model(), Journal(self.journal.folder, fixed_stage="reference")
            quiet.expected = self.journal.expected
            with self.case.casting():
                return self.judge_by.compile(self.case, model, quiet, False), model

        return self._taken(self._reference(eager.runs, make)).observations

    def _taken(self, reference: Reference) -> Reference:
        with self.journal.step("reference", "run"):
            reference.take()
        return reference

    def note(self, text: str) -> None:
        if text not in self.report.notes:
            self.report.notes.append(text)

    def caveat(self, text: str) -> None:
        if text not in self.report.caveats:
            self.report.caveats.append(text)

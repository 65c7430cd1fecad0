"""A PyTorch case under test: its models, its compiler, what is judged and what was found."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from orchestrator.model.device_names import is_cpu
from orchestrator.model.kernel_inputs import KernelInput
from orchestrator.model.mismatch import Mismatch
from orchestrator.model.reports import Failure
from orchestrator.model.trials import Trial
from orchestrator.worker import cases
from orchestrator.worker.compilers import compiler_class
from orchestrator.worker.compilers.base import Compiler, Function
from orchestrator.worker.device_failures import note_if_out_of_memory
from orchestrator.worker.failures import Failed
from orchestrator.worker.journal import Journal
from orchestrator.worker.judge import blind_spots, repeats
from orchestrator.worker.judge.aspects.errors import RAISES
from orchestrator.worker.judge.observe import judged_aspects, needs_autograd, wants_gradients
from orchestrator.worker.judge.oracle import Run
from orchestrator.worker.judge.precision import Precision
from orchestrator.worker.judge.reference import Reference
from orchestrator.worker.judge.verdict import wrong_result
from orchestrator.worker.portable.case import Case

IMPORTING = "import_compiler"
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

    def note(self, text: str) -> None:
        if text not in self.report.notes:
            self.report.notes.append(text)

    def caveat(self, text: str) -> None:
        if text not in self.report.caveats:
            self.report.caveats.append(text)

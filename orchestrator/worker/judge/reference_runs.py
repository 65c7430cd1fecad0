"""Run what the compiled model is held to: eager, its quantized form or another backend."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from orchestrator.worker.compilers.base import Compiler
from orchestrator.worker.failures import Failed
from orchestrator.worker.journal import Journal
from orchestrator.worker.judge import blind_spots, repeats
from orchestrator.worker.judge.examination import Examination
from orchestrator.worker.judge.observe import OWN_BACKWARD, needs_autograd
from orchestrator.worker.judge.oracle import Run
from orchestrator.worker.judge.reference import Made, Reference
from orchestrator.worker.portable.case import NO_AUTOGRAD
from orchestrator.worker.portable.unseen import UNSEEN_RUNS


def first_eager_run(examination: Examination) -> Reference:
    try:
        return _examples(examination)
    except RuntimeError as error:
        if NO_AUTOGRAD not in str(error) or needs_autograd(examination.aspects):
            raise
    examination.aspects.add(OWN_BACKWARD)
    examination.journal.note_gradients()
    return _examples(examination)


def _examples(examination: Examination) -> Reference:
    eager = None
    if examination.tries_unseen and examination.has_one_call:
        eager = _with_unseen_input(examination)
    eager = eager or eager_run(examination, 0)
    if examination.may_replay and eager.changes_state:
        # Its calls cannot be repeated without eager's. A cache may be full before their end.
        with suppress(Exception):
            eager = eager_run(examination, *eager.runs * repeats.REPLAYING_ROUNDS)
    if (
        examination.may_replay
        and not examination.has_one_call
        and not repeats.has_equal_shapes(eager)
    ):
        examination.caveat(repeats.NO_REPLAY)
    if examination.trial.raises and not any(seen.raised for seen in eager.observations):
        raise Failed.because("parse", "reference", "raises = true, but eager raises nothing")
    return eager


def _with_unseen_input(examination: Examination) -> Reference | None:
    """The first that eager takes, and that changes the result without making it NaN."""
    fallback = None
    for unseen in UNSEEN_RUNS:
        with suppress(Exception):
            eager = eager_run(examination, 0, unseen)
            if not blind_spots.has_new_nan(eager.observations):
                if blind_spots.differ(eager.observations):
                    return eager
                fallback = eager
    return fallback


def eager_run(examination: Examination, *runs: int) -> Reference:
    def make() -> Made:
        model = examination.new_model()
        return model, model

    reference = _reference(examination, runs, make)
    reference.take()
    return reference


def quantized_run(examination: Examination, eager: Reference, compiler: Compiler) -> Reference:
    def make() -> Made:
        quantized = copy.deepcopy(compiler.reference)
        assert quantized
        return quantized, quantized

    return _taken(examination, _reference(examination, eager.runs, make))


def other_backends_run(examination: Examination, eager: Reference) -> Run:
    def make() -> Made:
        assert examination.judge_by
        model, quiet = (
            examination.new_model(),
            Journal(examination.journal.folder, fixed_stage="reference"),
        )
        quiet.expected = examination.journal.expected
        with examination.case.casting():
            return examination.judge_by.compile(examination.case, model, quiet, False), model

    return _taken(examination, _reference(examination, eager.runs, make)).observations


def _reference(
    examination: Examination, runs: tuple[int, ...], make: Callable[[], Made]
) -> Reference:
    given: dict[str, Any] = {"around": examination.case.casting, "new_model": examination.new_model}
    return Reference(
        examination.case, runs, examination.aspects, make, examination.precision, **given
    )


def _taken(examination: Examination, reference: Reference) -> Reference:
    with examination.journal.step("reference", "run"):
        reference.take()
    return reference

"""Compile the model, make the calls that its reference made, and keep what differs."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from orchestrator.model.mismatch import ON_EAGER_STREAM, Mismatch
from orchestrator.model.reports import Failure
from orchestrator.worker.compilers.base import Compiler
from orchestrator.worker.failures import Failed, root_cause
from orchestrator.worker.judge import locating, repeats
from orchestrator.worker.judge.compare import Comparison
from orchestrator.worker.judge.examination import Examination
from orchestrator.worker.judge.loss import lossy_twin
from orchestrator.worker.judge.observe import Observation, Observer
from orchestrator.worker.judge.oracle import Run
from orchestrator.worker.judge.reference import Reference, seed_call
from orchestrator.worker.judge.reference_runs import other_backends_run, quantized_run
from orchestrator.worker.judge.repeats import Repeats
from orchestrator.worker.judge.same_draws import draws_as_eager
from orchestrator.worker.portable.case import Call
from orchestrator.worker.portable.pairing import Renamed


def hold_to(examination: Examination, eager: Reference, eager_stream: bool) -> dict[str, bool]:
    """Returns the values that are random."""
    journal = examination.journal
    if eager_stream not in examination.compiled and not _compile(examination, eager, eager_stream):
        return {}
    function, model, compiler = examination.compiled[eager_stream]
    oracle = quantized_run(examination, eager, compiler) if compiler.reference else eager
    oracle.lossy = lossy_twin(compiler.loss, examination.case, examination.trial)
    expected = (
        other_backends_run(examination, eager) if examination.judge_by else oracle.observations
    )
    with journal.step("load", "parse"):
        calls = eager.calls()
    weights = Renamed(model, examination.case.pairs) if examination.is_kernel else model
    observer = Observer(function, weights, examination.aspects, around=examination.case.casting)
    actual: Run = []
    places, was_wrong = [place for place, _ in calls], bool(examination.found)

    def weighed(on_one_stream: bool) -> Comparison:
        oracle.on_one_stream, tolerance = on_one_stream, examination.trial.tolerance
        comparison = Comparison(actual, expected, tolerance, oracle, examination.is_kernel)
        _weigh(examination, comparison, oracle, places, on_one_stream)
        return comparison

    try:
        for journal.position, call in calls:
            actual.append(_call(examination, compiler, observer, call, expected[len(actual)]))
    finally:
        # Also when a later call fails: those before it have their say first.
        journal.enter("judge")
        comparison = weighed(eager_stream)

    def one_round() -> Run:
        again: Run = []
        with journal.step("load", "parse"):
            fresh = eager.calls()  # the first are still alive, so these lie elsewhere
        for journal.position, call in fresh:
            again.append(_call(examination, compiler, observer, call, expected[len(again)]))
        return again

    is_due = examination.may_vary and (
        examination.found or eager is examination.first or examination.trial.job.is_probe
    )
    if is_due and not (was_wrong or comparison.random or oracle.changes_state):
        _repeat(examination, Repeats(comparison, oracle, places), one_round, eager_stream)
    if examination.found and not was_wrong:
        locating.of_wrong_value(compiler, observer, eager, examination.trial, examination.report)
    # One that interprets the graph draws from torch's generator, and can be held to each value.
    may_share = not (compiler.has_eager_stream or examination.judge_by)
    if comparison.random and may_share and _draws_as(examination, oracle, observer):
        comparison = weighed(on_one_stream=True)
    return comparison.random


def _compile(examination: Examination, eager: Reference, eager_stream: bool) -> bool:
    """False if the compiler raises, and eager does so too on every call."""
    journal = examination.journal
    with journal.step("load", "parse"):
        model = examination.case.model() if examination.is_kernel else examination.new_model()
    compiler = examination.compiler if not eager_stream else copy.copy(examination.compiler)
    journal.expected, journal.position = eager.observations[0], (eager.runs[0], 0)
    try:
        with examination.case.casting():
            function = compiler.compile(examination.case, model, journal, eager_stream)
    except Failed as failed:
        if not all(_answers(examination, seen, failed.failure) for seen in eager.observations):
            raise
        return False
    examination.compiled[eager_stream] = function, model, compiler
    return True


def _repeat(
    examination: Examination, made: Repeats, one_round: Callable[[], Run], eager_stream: bool
) -> None:
    try:
        made.make(one_round, examination.may_replay, is_wrong=bool(examination.found))
    except Failed as failed:
        if not examination.found:
            examination.journal.position = made.places[-1]
            raise Failed(replace(failed.failure, rounds=made.for_script())) from failed.__cause__
    examination.journal.enter("judge")
    if made.differing and not examination.found:
        _keep(examination, *made.beyond_noise(), made.places, eager_stream)
    if examination.found:
        examination.found[0] = made.marked(examination.found[0], examination.has_one_call)
    elif made.differing:
        examination.note(repeats.HARMLESS)


def _draws_as(examination: Examination, oracle: Reference, compiled: Observer) -> bool:
    def once(observer: Observer) -> Callable[[], Observation]:
        return partial(observer.observe, oracle.calls()[-1][1])

    eager = Observer(*oracle.made, examination.aspects, around=examination.case.casting)
    return draws_as_eager(once(compiled), once(eager))


def _call(
    examination: Examination,
    compiler: Compiler,
    observer: Observer,
    call: Call,
    expected: Observation,
) -> Observation:
    if compiler.compiles_on_first_call:
        with examination.journal.step("load", "parse"):
            for tensor, axis, _ in examination.case.dynamic_dimensions(observer.model, call):
                compiler.mark_dynamic(tensor, axis)
    seed_call(*examination.journal.position)
    examination.journal.enter("run")
    compiler.before_call()
    try:
        actual = observer.observe(call)
    except Failed:
        raise
    except Exception as error:
        failed = compiler.failed_while_running(error, examination.journal)
        if not _answers(examination, expected, failed.failure):
            locating.of_error(compiler, error, examination.trial, examination.report)
            raise failed from error
        compiler.after_error()
        return Observation.of_error(root_cause(error))
    compiler.after_call(examination.journal)
    return actual


def _answers(examination: Examination, expected: Observation, failure: Failure) -> bool:
    """Whether this is the compiled side's form of eager's error, and no fault of its own."""
    stage, is_alike = (
        failure.signature.stage,
        expected.raised.partition(":")[0] == failure.exception,
    )
    is_tracing = any(stage == first.name for first in examination.compiler.stages[:1])
    fits = failure.kind == "run" or (failure.kind == "compile" and (is_tracing or is_alike))
    if not (expected.raised and fits):
        return False
    examination.note(f"eager raises {expected.raised}; {stage} raises {failure.message:.200}")
    return True


def _weigh(
    examination: Examination,
    comparison: Comparison,
    oracle: Reference,
    places: list,
    eager_stream: bool,
) -> None:
    mismatches = comparison.mismatches()
    with examination.journal.step("reference", "parse"):
        if key := comparison.doubted and oracle.unrepeatable(comparison.doubted):
            message = f"{key[2]} differs between two runs of the reference"
            raise Failed.because("parse", "reference", message)
    if eager_stream:
        examination.note("the model is random, so its values were judged" + ON_EAGER_STREAM)
    for text in comparison.notes:
        examination.note(text)
    for text in (*comparison.caveats, *oracle.caveats):
        examination.caveat(text)
    if not (examination.found or oracle.runs[0] or eager_stream):
        examination.report.statistics = comparison.statistics.get(0, [])
    mismatches = [repeats.if_late(x, places) for x in mismatches]
    _keep(examination, comparison, mismatches, places, eager_stream)


def _keep(
    examination: Examination,
    comparison: Comparison,
    mismatches: list[Mismatch],
    places: list,
    eager_stream: bool,
) -> None:
    if mismatches and not examination.found:
        examination.report.statistics = comparison.statistics.get(mismatches[0].call, [])
        examination.outputs = list(comparison.expected[mismatches[0].call].outputs)
    for mismatch in mismatches:
        (run, call), aspect = places[mismatch.call], mismatch.aspect
        aspect += ON_EAGER_STREAM if eager_stream else ""
        examination.found.append(replace(mismatch, run=run, call=call, aspect=aspect))

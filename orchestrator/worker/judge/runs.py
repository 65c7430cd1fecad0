"""Take a PyTorch case through its runs, each in eager and then compiled."""

from __future__ import annotations

from orchestrator.worker.failures import CannotRun
from orchestrator.worker.judge import blind_spots, custom_operators
from orchestrator.worker.judge.compiled_runs import hold_to
from orchestrator.worker.judge.examination import Examination
from orchestrator.worker.judge.observe import Observer
from orchestrator.worker.judge.reference import Reference
from orchestrator.worker.judge.reference_runs import eager_run, first_eager_run
from orchestrator.worker.portable.unseen import RESIZED, SIGNED

NO_KERNEL = 'the case defines no ModelNew, so the compiler "eager" would hold it to itself'


def run_as_written(examination: Examination) -> None:
    """The case as it is written. A wrong result is kept for `conclude`."""
    try:
        with examination.going_on():
            for run in range(examination.trial.runs):
                examination.journal.position = (run, 0)
                with examination.journal.step("reference", "parse"):
                    eager = eager_run(examination, run) if run else first_eager_run(examination)
                _judge(examination, eager)
            examination.compiler.after_runs(examination.journal)
            if examination.trial.variation.signed:
                judge_signed(examination)
            if examination.trial.variation.resized:
                judge_runs(examination, (RESIZED,))
    finally:
        if planted := examination.compiler.planted:
            examination.report.planted = planted.sites


def judge_signed(examination: Examination) -> None:
    # A model that must be compiled anew meets its example first, as it does in a script.
    runs = (0, SIGNED) if examination.has_one_call and not examination.compiled else (SIGNED,)
    before = len(examination.found)
    try:
        judge_runs(examination, runs)
    finally:
        examination.found[before:] = [x for x in examination.found[before:] if x.run == SIGNED]


def judge_runs(examination: Examination, runs: tuple[int, ...]) -> None:
    """One after another, on one model."""
    examination.journal.position = (runs[-1], 0)
    with examination.journal.step("reference", "parse"):
        eager = eager_run(examination, *runs)
    _judge(examination, eager)


def _judge(examination: Examination, eager: Reference) -> None:
    if not examination.expected:
        examination.first = eager
        _say_what_both_sides_share(examination, eager)
    examination.expected.append(eager.observations)
    examination.changes_state |= eager.changes_state
    examination.has_effects |= eager.changes_state or eager.changes_inputs
    random = hold_to(examination, eager, eager_stream=False)
    if random and examination.compiler.has_eager_stream and not examination.judge_by:
        hold_to(examination, eager, eager_stream=True)
        random = {}
    for name, changes_form in random.items():
        examination.caveat(blind_spots.about_random(name, changes_form))
    if eager.changes_state or examination.case.has_sequence:
        examination.compiled.clear()


def _say_what_both_sides_share(examination: Examination, eager: Reference) -> None:
    def run() -> None:
        model = examination.new_model()
        observer = Observer(model, model, examination.aspects, around=examination.case.casting)
        for _, call in eager.calls():
            observer.observe(call)

    trial = examination.trial
    is_judged = examination.case.has_kernel and not examination.is_kernel
    if not (is_judged or trial.job.is_probe or trial.case.kind.is_built_in):
        for name in custom_operators.called_by(run):
            examination.caveat(custom_operators.NOT_JUDGED.format(name))
    if examination.compiler.runs_as_it_is and not (examination.is_kernel or examination.judge_by):
        raise CannotRun(NO_KERNEL)

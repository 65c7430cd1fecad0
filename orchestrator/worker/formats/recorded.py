"""Judge a call that a captured program made, as it was seen there. Nothing is compiled again."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from orchestrator.model.recording import AFTER, CASE, NO_ERROR, SPELLED, RecordedCall
from orchestrator.model.reports import Failure, Signature
from orchestrator.model.trials import Trial
from orchestrator.worker.compilers import compiler_class
from orchestrator.worker.failures import CannotRun, Failed, failure_from, normalise
from orchestrator.worker.formats.recorded_data import spelled_case
from orchestrator.worker.journal import Journal
from orchestrator.worker.judge import blind_spots
from orchestrator.worker.judge.compare import Comparison
from orchestrator.worker.judge.observe import Observation, Observer, judged_aspects
from orchestrator.worker.judge.reference import Made, Reference
from orchestrator.worker.judge.verdict import wrong_result
from orchestrator.worker.portable.case import Call, Case
from orchestrator.worker.recording import private


def examine(trial: Trial, journal: Journal) -> None:
    folder = Path(trial.case.location)
    if trial.case.item == SPELLED:
        journal.enter("load")
        text = spelled_case(Case.from_file(folder / CASE).definitions, folder)
        (folder / SPELLED).write_text(text, encoding="utf-8")
        return
    facts = RecordedCall.load(folder)
    promised = compiler_class("inductor").promised
    # A backward pass is not seen, so gradients are judged by compiling the case again.
    backend = replace(trial.backend, options=facts.options, torch_backend=facts.backend)
    waived = {"survival": False} if compiler_class("inductor")(backend).reuses_outputs() else {}
    aspects = judged_aspects(promised, waived | backend.promises) - {"gradients"}
    journal.enter("load")
    try:
        case = _open(folder, facts)
        seen = None if facts.error else _as_seen(case, aspects)
        case.model(), case.calls()
    except Exception as error:
        raise CannotRun(f"its case does not load: {_said(error)}") from error
    journal.enter("reference")
    if (eager := _eager_run(case, aspects, facts)) is None:
        journal.report.notes.append(f"eager raises too: {facts.error['message']}")
        return
    if seen is None:
        told: Any = facts.error
        signature = Signature(told["kind"], told["stage"], normalise(told["message"]))
        raise Failed(Failure(signature, told["message"], told["traceback"]))
    journal.enter("judge")
    comparison = Comparison([seen], eager.observations, trial.tolerance, eager)
    mismatches = comparison.mismatches()
    if key := comparison.doubted and eager.unrepeatable(comparison.doubted):
        raise CannotRun(f"{key[2]} differs between two runs of eager")
    journal.report.notes += comparison.notes
    caveats = journal.report.caveats
    caveats += [*comparison.caveats, *eager.caveats, *blind_spots.blind_spots(eager.observations)]
    caveats += [blind_spots.about_random(*pair) for pair in comparison.random.items()]
    journal.report.statistics = comparison.statistics.get(0, [])
    if mismatches:
        raise wrong_result(mismatches, list(eager.observations[0].outputs), in_sequence=False)


def _open(folder: Path, facts: RecordedCall) -> Case:
    # What the program compiled further in must not be compiled in its reference.
    private.intercept(torch._dynamo.eval_frame, lambda context, function, compiled: function)
    case = Case.from_file(folder / CASE)
    model = case.definitions.Captured
    model.forward = torch.set_grad_enabled(facts.grad_enabled)(model.forward)
    if facts.autocast:
        casting = torch.autocast(torch.device(facts.device).type, getattr(torch, facts.autocast))
        model.forward = casting(model.forward)
    return case


def _as_seen(case: Case, aspects: set[str]) -> Observation:
    """The judge watches a function that turns the state before the call into the one after."""
    after, model = case.definitions.saved(AFTER), case.model()
    inputs: Any = list(case.calls()[0].args)

    def play_back(*_: Any) -> Any:
        vars(model).update(vars(case.definitions.Captured(after["held"])))
        inputs[:] = after["inputs"]
        return after["output"]

    return Observer(play_back, model, aspects).observe(Call(inputs, {}))


def _eager_run(case: Case, aspects: set[str], facts: RecordedCall) -> Reference | None:
    """None if it raises, as the program's call did."""

    def make() -> Made:
        model = case.model()
        return model, model

    eager = Reference(case, (0,), aspects, make)
    try:
        eager.take()
    except Exception as error:
        said = _said(error)
        # A backend's own error is not excused by another that only the case may have.
        is_other = facts.error.get("stage") == "backend" and facts.error["message"] != said
        if (
            isinstance(error, NameError | ImportError)
            or is_other
            or (facts.unsaved and facts.error)
        ):
            raise CannotRun(f"its case does not run in eager: {said}") from error
        if facts.error:
            return None
        message = f"the call returns, but eager raises {said}"
        raise Failed.because("compute", "run", message, NO_ERROR) from error
    return eager


def _said(error: Exception) -> str:
    return failure_from(error, "parse", None).message

"""Record the figures of a model that was just judged, and hold them to their budgets."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch

from orchestrator.model import health, health_checks, overruns
from orchestrator.model.measures import Measure, Overrun
from orchestrator.model.reports import Report
from orchestrator.model.trials import Trial
from orchestrator.worker.compilers import compiler_class
from orchestrator.worker.failures import Failed
from orchestrator.worker.journal import Journal
from orchestrator.worker.judge.examination import Examination
from orchestrator.worker.judge.observe import needs_autograd
from orchestrator.worker.measuring.preparing import first_pass, passes_of
from orchestrator.worker.portable.figures import figures_of, peak_memory

STAGE = "measure"


def record(examination: Examination) -> None:
    trial, journal, compiler = examination.trial, examination.journal, examination.compiler
    _stop_if_less_healthy(trial, journal)
    if not trial.is_measured or trial.raises:
        return
    journal.enter(STAGE)
    report, found = journal.report, {}
    if seconds := sum(report.stage_seconds.get(x.name, 0) for x in compiler.stages):
        found["compile_seconds"] = round(seconds, 3)
    try:
        link = trial.budgets.bytes is not None
        found |= figures_of(list(compiler.artifacts.values()), compiler.bare, link)
        if "memory" not in found:
            with torch.set_grad_enabled(needs_autograd(examination.aspects)):
                found |= _peak(examination)
    except Exception as error:
        if trial.budgets.bytes or trial.budgets.memory:
            report.caveats.append(f"measuring broke off: {error!r:.300}")
    for name, value in found.items():
        if isinstance(value, int | float) and math.isfinite(value) and value >= 0:
            report.measures[str(name)] = Measure(float(value))


def hold_to_budgets(trial: Trial, report: Report) -> None:
    if not trial.is_measured:
        return
    if trial.budgets.memory and report.metrics.get("delegated"):
        report.caveats.append("budgets.memory does not see the memory of a delegate")
    if failure := overruns.failure_of(list(_overruns(trial, report))):
        raise Failed(failure)


def _stop_if_less_healthy(trial: Trial, journal: Journal) -> None:
    """The host would find the same, but only after the varied runs and their compile."""
    report = journal.report
    if trial.base_health and report.health and not (trial.job.is_probe or trial.fault):
        change = health.compared(trial.base_health, report.health)
        if failure := health_checks.broken_budget(change, health_checks.budgets_of(trial)):
            journal.position = (0, 0)
            raise Failed(failure)


def _overruns(trial: Trial, report: Report) -> Iterator[Overrun]:
    for name in overruns.FIGURES:
        before, budget = trial.anchors.get(name), getattr(trial.budgets, name)
        if before is None or budget is None or name not in report.measures:
            continue
        change = overruns.figure_change(name, before, report.measures[name], trial.budgets.against)
        report.changes.append(change := overruns.held(change, budget))
        if change.verdict == "over":
            most = before.value - budget if name == "sqnr" else before.value * budget
            yield Overrun(f"budgets.{name}", change, most)


def _peak(examination: Examination) -> dict[str, float]:
    """It takes one more call, which the thousands of built-in cases make only if asked."""
    trial, case = examination.trial, examination.case
    is_asked = trial.budgets.memory is not None
    if trial.case.kind.is_built_in and not is_asked:
        return {}
    with case.casting():
        # The judge has not used it up, nor compiled another in its place.
        if examination.compiled.keys() == {False} and not examination.judge_by:
            function, model, _ = examination.compiled[False]
            passes = passes_of(case, model, function)
        elif is_asked:
            model, compiler = case.model(), compiler_class(trial.backend.compiler)(trial.backend)
            passes = passes_of(case, model, None)
            first_pass(passes, case, model, compiler, examination.journal.folder)
            passes.restore()
        else:
            return {}
        peak = peak_memory(passes.run)
    # A runtime with an allocator of its own shows nothing.
    return {"memory": peak} if peak else {}

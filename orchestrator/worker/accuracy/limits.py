"""Report a test's loss against the float model, and fail it if a limit is broken."""

from __future__ import annotations

import math
from dataclasses import replace

import torch

from orchestrator.model.measures import Measure
from orchestrator.model.mismatch import Bound, Mismatch
from orchestrator.model.reports import EVALUATE, Failure, Report, Signature
from orchestrator.model.trials import Job, Trial
from orchestrator.worker.accuracy.evaluation import Evaluation, stated_limits
from orchestrator.worker.accuracy.explanation import explained
from orchestrator.worker.accuracy.layers import clamped
from orchestrator.worker.failures import Failed
from orchestrator.worker.judge.examination import Examination
from orchestrator.worker.judge.observe import needs_autograd
from orchestrator.worker.portable.accuracy_limits import FIGURE_OF, Figures

# How much lower a figure may be, and still be the failure that is on record.
SQNR_SLACK, SHARE_SLACK, MOST_FOR_ONE_ANSWER = 1.0, 0.02, 0.1
LOWEST = -1e300  # stands for NaN, which JSON does not have


def broken_limits(examination: Examination) -> Failure | None:
    """After the case as it is written. Beside a wrong result, an error here is only reported."""
    try:
        with torch.set_grad_enabled(needs_autograd(examination.aspects)):
            return _broken_limits(examination, explains=not examination.found)
    except Failed as failed:
        if not examination.found or failed.failure.kind in ("parse", "infrastructure"):
            raise
        return failed.failure


def refuse_unchecked(trial: Trial, report: Report) -> None:
    """After a test that passed, whatever its kind of case."""
    for key, name in _needed(trial).items():
        if name not in report.measures:
            raise _unchecked(key, "only a PyTorch case in a file or a source has a float model")


def _needed(trial: Trial) -> dict[str, str]:
    """The figure that each stated key needs."""
    if trial.job is Job.PROBE or trial.fault:
        return {}
    needed = {f"limits.{key}": FIGURE_OF[key] for key in stated_limits(trial)}
    return needed if trial.budgets.sqnr is None else needed | {"budgets.sqnr": "sqnr"}


def _broken_limits(examination: Examination, explains: bool) -> Failure | None:
    trial, report, needed = examination.trial, examination.report, _needed(examination.trial)
    is_quantized = examination.compiler.reference is not None or examination.compiler.loss
    if trial.job is Job.PROBE or trial.fault or not (needed or is_quantized):
        return None
    examination.journal.position = (0, 0)
    try:
        evaluation = Evaluation(examination)
    except Failed as failed:
        if needed:
            raise
        report.caveats.append(f"the loss from quantizing is not known: {failed.failure.message}")
        return None
    figures = evaluation.of_compiled()
    report.measures |= _measures(figures)
    for key, name in needed.items():
        if name in figures.lacking:
            raise _unchecked(key, figures.lacking[name])
    if "sqnr" in figures.lacking and not needed:
        report.caveats.append(f"the loss from quantizing is not known: {figures.lacking['sqnr']}")
    failure = _failure(figures, evaluation.limits)
    if failure and explains and trial.job.is_first:
        return explained(failure, evaluation)
    return failure


def _measures(figures: Figures) -> dict[str, Measure]:
    values = {name: figure.value for name, figure in figures.found.items()}
    if "sqnr" in values:
        values["sqnr"] = clamped(values["sqnr"])
    return {
        name: Measure(value, samples=figures.found[name].samples)
        for name, value in values.items()
        if math.isfinite(value)
    }


def _failure(figures: Figures, limits: dict[str, float]) -> Failure | None:
    broken = figures.broken(limits)
    if not broken:
        return None
    mismatches = tuple(
        replace(
            Mismatch("limit", key, text, bound=Bound(limits[key])),
            footprint=_level(FIGURE_OF[key], figures, limits[key]),
        )
        for key, text in broken.items()
    )
    message = "; ".join(f"{key}: {text}" for key, text in broken.items())
    signature = Signature("check", EVALUATE, "less accurate than its limits")
    return Failure(signature, message, mismatches=mismatches, reducible=False)


def _level(name: str, figures: Figures, limit: float) -> dict[str, float]:
    value, _, samples = figures.found[name]
    level = float(f"{value:.6g}") if math.isfinite(value) else LOWEST
    if name == "sqnr":
        slack = SQNR_SLACK
    elif name == "agreement":
        slack = max(SHARE_SLACK, min(1.001 / samples, MOST_FOR_ONE_ANSWER))
    else:
        slack = SHARE_SLACK * (abs(limit) or abs(level))
    return {"level": level, "slack": float(f"{slack:.4g}")}


def joined(wrong: Failure, broken: Failure) -> Failure:
    """So that a known wrong result hides no new loss."""
    later = Mismatch(broken.kind, "the evaluation", broken.signature.cause)
    mismatches = (*wrong.mismatches, *(broken.mismatches or [later]))
    return replace(wrong, message=f"{wrong.message}; also {broken.message}", mismatches=mismatches)


def _unchecked(key: str, reason: str) -> Failed:
    return Failed.because("parse", "reference", f"{key} cannot be checked: {reason}")

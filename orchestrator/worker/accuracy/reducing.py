"""What a reduction's probes measure of accuracy."""

from __future__ import annotations

from dataclasses import replace

from orchestrator.shared.protocol import Reduce


def for_reduction(request: Reduce) -> Reduce:
    """Limits describe the whole model, and a part would break them before it showed the bug."""
    assert request.report.failure
    is_loss = request.report.failure.is_of_evaluation
    trial = replace(request.trial, accuracy="measured" if is_loss else "ignored")
    return replace(request, trial=trial)

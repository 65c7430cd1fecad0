"""Whether a call raises. It is judged with `raises = true`, and then an error is a result."""

from __future__ import annotations

from orchestrator.model.mismatch import Address
from orchestrator.worker.judge.aspects.base import Aspect
from orchestrator.worker.judge.leaves import Leaves

NAME = "the call"


def outcome(error: str = "") -> Leaves:
    return Leaves(values={NAME: error}, addresses={NAME: Address()})


def _complaint(got: str, wanted: str) -> str:
    if got and wanted:
        return ""
    return f"raises {got}, but eager does not" if got else f"returns, but eager raises {wanted}"


RAISES = Aspect(
    "raises",
    lambda scene: outcome(),
    _complaint,
    lambda side: f'"raises" if isinstance({side.value}, Exception) else "returns"',
)

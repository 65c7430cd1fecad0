"""Which of a backend's checks a smaller graph is still held to."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from orchestrator.model.reports import Signature
from orchestrator.model.trials import Backend, Checks


def only_the_broken_check(backend: Backend, signature: Signature) -> Backend:
    """The others describe the whole model, and a part would break them before it showed the bug."""
    declared = {stage.name: stage.checks for stage in backend.stages} | backend.checks
    kept = dict.fromkeys(declared, Checks())
    if signature.kind == "check" and signature.stage in declared:
        kept[signature.stage] = _named_by(signature.cause, declared[signature.stage])
    return replace(backend, checks=kept)


def _named_by(cause: str, checks: Checks) -> Checks:
    """A cause is the check's key, and then its text in quotes or its limit."""
    key, _, rest = cause.partition(" ")
    if key not in vars(checks):
        return Checks()
    value: Any = getattr(checks, key)
    text = rest.rpartition('"')[0][1:]
    if isinstance(value, dict | tuple) and text in value:
        value = {text: value[text]} if isinstance(value, dict) else (text,)
    return Checks(**{key: value})

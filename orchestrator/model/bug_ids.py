"""The ids of bugs. Pipelines cite them, so the text that each one digests is part of the format."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from orchestrator.model.reports import Signature
from orchestrator.model.trials import Fault


def digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def bug_id(identity: str, planted: Fault | None) -> str:
    return digest([identity, planted and spelled(planted, "fault", "op", "native")])[:8]


def uncut_identity(test_id: str, signature: Signature) -> str:
    """With no graph to tell it by, a bug belongs to its test."""
    return f"{test_id} {spelled(signature)}"


def spelled(value: Any, *fields: str) -> str:
    """By the named fields, or a signature's, so that a new field changes no id."""
    parts = (f"{name}={getattr(value, name)!r}" for name in fields or ("kind", "stage", "cause"))
    return f"{type(value).__name__}({', '.join(parts)})"

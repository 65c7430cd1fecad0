"""Errors that end a command with a message and an exit status, and no traceback."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

GREEN, RED, BAD_INPUT, BROKEN = 0, 1, 2, 3


class RegressError(Exception):
    status: int


class UsageError(RegressError):
    """The command line, the pipeline or another input is wrong."""

    status = BAD_INPUT


class InfrastructureError(RegressError):
    """An environment, a worker or the disk let us down."""

    status = BROKEN


def no_such(what: str, name: str, valid: Iterable[str]) -> str:
    names = {other.lower(): other for other in valid}
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0)
    hint = f'Did you mean "{names[nearest[0]]}"?' if nearest else "There is none."
    return f'no {what} named "{name}". {hint}'

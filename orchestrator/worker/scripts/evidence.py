"""How to tell from a script's output and exit status that it showed a given failure."""

from __future__ import annotations

import re
import signal
from dataclasses import replace

from orchestrator.model.reports import Failure
from orchestrator.worker.failures import WORDING

FAILED_ASSERTION = r"in main\n\s+((torch|np)\.testing\.)?assert"
PHRASE = re.compile(r"(?<![\w/])[A-Za-z][A-Za-z ]{6,}[A-Za-z]\b")


def evidence(failure: Failure) -> str:
    """A regular expression over the output, which ends in a line that says how the script ended."""
    if failure.kind == "compute":
        return FAILED_ASSERTION
    if failure.kind == "timeout":
        return r"Timeout \(\d"
    if failure.kind == "crash":
        cause = failure.signature.cause.partition(":")[0]
        return "passed its memory limit$" if cause == "memory" else f"exit status {_status(cause)}$"
    if failure.kind == "check" and failure.exception is None:
        return "|".join(["AssertionError: (check|max_)", *WORDING.fallbacks])
    said = failure.message.partition(f"{failure.exception}: ")[2].partition(": ")[0]
    phrase = max(PHRASE.findall(said), key=len, default=None)
    if printed := [name for cause, name in WORDING.printed_as if cause == failure.exception]:
        return "|".join([str(failure.exception), *printed])
    return re.escape(phrase or failure.exception or "Traceback")


def without_values(failure: Failure) -> Failure:
    """Of a small reproducer, the first wrong element may be the one real value that it has."""
    if failure.kind != "compute":
        return failure
    message = failure.message.partition(", first at ")[0]
    mismatches = tuple(replace(x, text=message, first=None) for x in failure.mismatches)
    return replace(failure, message=message, traceback="", mismatches=mismatches)


def _status(cause: str) -> int:
    if cause.startswith("SIG"):
        return -int(signal.Signals[cause])
    what, _, number = cause.partition(" ")
    return int(number) if what == "exit" else -int(number)

"""Turn an exception into a Failure, with a signature that survives reduction."""

from __future__ import annotations

import os
import pkgutil
import re
import subprocess
import traceback
from dataclasses import replace
from pathlib import Path

from orchestrator.model import wording
from orchestrator.model.reports import Failure, Kind, Signature

LONGEST_MESSAGE, LONGEST_TRACEBACK = 1000, 32_000
LONGEST_CHAIN = 20  # errors may name each other as their causes
SCRIPT_FILE = "<compile_model"  # how the file name of the lines that the gate runs begins
OPERATOR = re.compile(r"\b(?:aten|prims)(?:\.|::)\w+")
LISTED_ITEM = re.compile(r"^[ \t]*(?:[-*][ \t]+)?([\w.:]+),?[ \t]*$", re.MULTILINE)
COMPILER_DIAGNOSTIC = re.compile(r"\berror: .*")
FAILED_PASS = re.compile(r"when running the '([^']+)' pass")  # as pass managers of FX graphs say
# Every compiler's wording holds for every failure, since a function compiler may wrap any of them.
WORDING = sum(
    (
        pkgutil.resolve_name(f"{__package__}.compilers.{found.name}:WORDING")
        for found in pkgutil.iter_modules([str(Path(__file__).with_name("compilers"))])
        if found.ispkg
    ),
    wording.Wording(),
)
NATIVE_CAUSES = (r"what\(\)", "Assertion ", ": error: ", *WORDING.native_causes)
NATIVE_CAUSE = re.compile(rf"^.*(?:{'|'.join(NATIVE_CAUSES)}).*$", re.MULTILINE)
PREAMBLE = re.compile(rf"\A(?:(?:{'|'.join(WORDING.preambles)})\s*)+(?=\S)")


class Failed(Exception):
    """Ends a trial with a failure that is already classified."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure

    @classmethod
    def because(cls, kind: Kind, stage: str | None, message: str, cause: str = "") -> Failed:
        return cls(Failure(Signature(kind, stage, cause or normalise(message)), message))


class CannotRun(Exception):
    """Ends a trial that has nothing to run on, or nothing to run."""


def failure_from(error: BaseException, kind: Kind, stage: str | None) -> Failure:
    root = root_cause(error)
    headline = _headline(root)
    text = "".join(traceback.format_exception(error))
    if len(text) > LONGEST_TRACEBACK:
        text = f"{text[: LONGEST_TRACEBACK // 2]}\n[...]\n{text[-LONGEST_TRACEBACK // 2 :]}"
    signature = Signature(kind, stage, normalise(headline) + _raiser(root, stage))
    failure = Failure(signature, headline, text, type(root).__name__, listed=_listed(root))
    return replace(failure, origin=_origin(error))


def root_cause(error: BaseException) -> BaseException:
    return causes(error)[-1]


def normalise(message: str) -> str:
    return wording.normalise(message, WORDING.incidentals)


def native_cause(failure: Failure, log: str) -> Failure:
    """Native runtimes raise one bare code, or abort, for many reasons, and only print which."""
    found = failure.kind in ("run", "crash", "unsupported") and NATIVE_CAUSE.search(log)
    if not found:
        return failure
    reason, signature = found[0].strip()[:LONGEST_MESSAGE], failure.signature
    signature = replace(signature, cause=f"{signature.cause}: {normalise(reason)}")
    return replace(failure, signature=signature, message=f"{failure.message}: {reason}")


def _raiser(error: BaseException, stage: str | None) -> str:
    """A bare "IndexError: list index out of range" is told from another by who raised it."""
    if not (frames := traceback.extract_tb(error.__traceback__)):
        return ""
    # The lines that compile a model stand in no function, so their stage names them.
    is_stage = frames[-1].name == "<module>" and frames[-1].filename.startswith(SCRIPT_FILE)
    return f" in do_{stage}" if is_stage else f" in {frames[-1].name}"


def causes(error: BaseException) -> list[BaseException]:
    """The error, and all that it wraps."""
    chain = [error]
    for _ in range(LONGEST_CHAIN):
        wrapped = (getattr(chain[-1], name, None) for name in WORDING.wrapped_in)
        inner = next(filter(None, wrapped), chain[-1].__cause__)
        if not isinstance(inner, BaseException):
            break
        chain.append(inner)
    return chain


def _origin(error: BaseException) -> str:
    """The pass that a wrapping error names, and the place of an error that has no words."""
    *wrappers, root = causes(error)
    passes = [found[1] for x in wrappers if (found := FAILED_PASS.search(str(x)))]
    told = [f"in {name}" for name in passes[-1:]]
    frames = list(traceback.walk_tb(root.__traceback__))
    if frames and not str(root).strip():
        frame, line = frames[-1]
        # From the package's own folder, so that the place is the same on every machine.
        depth = frame.f_globals.get("__name__", "").count(".") + 1 + ("__path__" in frame.f_globals)
        told.append(f"at {'/'.join(Path(frame.f_code.co_filename).parts[-depth:])}:{line}")
    return ", ".join(told)


def _listed(error: BaseException) -> str:
    """The operators below the first line, which tell apart two errors with one headline."""
    first, _, rest = str(error).strip().partition("\n")
    items = LISTED_ITEM.findall(rest.partition("\n\n")[0]) if first.endswith(":") else []
    return " ".join(sorted({*items, *OPERATOR.findall(rest)}))


def _headline(error: BaseException) -> str:
    first, _, rest = PREAMBLE.sub("", str(error).strip()).partition("\n")
    if isinstance(error, subprocess.CalledProcessError):
        # The command line is long and says nothing. What the program printed does.
        program = error.cmd if isinstance(error.cmd, str) else os.path.basename(error.cmd[0])
        first = f"{program} ended with status {error.returncode}"
        rest = "\n".join(os.fsdecode(text) for text in (error.stdout, error.stderr) if text)
    if diagnostic := COMPILER_DIAGNOSTIC.search(rest):
        first += f": {diagnostic[0]}"
    elif first.endswith(":"):
        first += " " + rest.strip().partition("\n")[0]
    return f"{type(error).__name__}: {first}".removesuffix(": ")[:LONGEST_MESSAGE]

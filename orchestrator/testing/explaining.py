"""Make the error of a failure: its difference, and what a reduction adds to that."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from orchestrator.model.privacy import SCRIPT
from orchestrator.model.reports import Report
from orchestrator.model.trials import Trial
from orchestrator.reports.remedy import remedy_of
from orchestrator.reports.text import origin_line, reduction_line
from orchestrator.results import Bug, Result, Results
from orchestrator.testing.errors import MismatchError
from orchestrator.testing.given_case import GivenCase
from orchestrator.testing.kernel_failure import reduced_kernel
from orchestrator.testing.question import Question
from orchestrator.worker.portable.case import Case

BUG = "call"
MOST_NOTES = 3


def error_for(
    question: Question, given: GivenCase, case: Case, trial: Trial, report: Report
) -> MismatchError:
    """The verdict is that of the caller's own process. A reduction that breaks leaves it so."""
    failure, bug = report.failure, None
    assert failure
    result = Result(id=question.name, outcome="failed", blocking=True, bug=BUG, kind=failure.kind)
    folder = Path(tempfile.mkdtemp(prefix="regress-"))
    try:
        if question.is_compiled:
            result.notes = ["not reduced: for that, give the plain function and its settings"]
        elif question.reduce and report.kernel_inputs:
            if found := reduced_kernel(question, given, case, trial, report, folder):
                result.reduction, bug = found
        elif question.reduce:
            from orchestrator.testing.compiler_failure import reduced_by_gate

            result, bug = reduced_by_gate(question, given, trial, failure, folder)
    except Exception as error:
        result.notes = [f"not reduced: {type(error).__name__}: {error!s:.300}"]
    finally:
        if not (bug and any(folder.iterdir())):
            shutil.rmtree(folder)
    if bug and folder.exists() and bug.reproducer:
        (folder / SCRIPT).write_text(bug.reproducer, encoding="utf-8")
    result = result.but(
        id=question.name,
        message=failure.told,
        statistics=report.statistics,
        log=None if failure.mismatches else failure.traceback or None,
    )
    results = Results(complete=True, results=[result], bugs={result.bug or BUG: bug} if bug else {})
    against = "its reference" if report.kernel_inputs else f"eager on {_compiler(question)}"
    against = "eager" if question.is_compiled else against
    lines = [f"{question.name} does not match {against}: {failure.told}"]
    lines += _details(result, bug, folder)
    return MismatchError("\n".join(lines), bug.reproducer if bug else "", results)


def _compiler(question: Question) -> str:
    compiler = question.keys["compiler"]
    return compiler if isinstance(compiler, str) else getattr(compiler, "__name__", "its compiler")


def _details(result: Result, bug: Bug | None, folder: Path) -> Iterator[str]:
    if reduction := result.reduction:
        line = reduction_line(reduction.model_copy(update={"verified": True}))
        yield f"{line}   {origin_line(reduction)}".rstrip()
    else:
        yield from result.notes[:MOST_NOTES]
    if remedy := remedy_of(result):
        yield from remedy.lines()
    if result.log:
        yield from ("", result.log.strip())
    if folder.exists():
        yield from ("", f"This script shows it, with the files beside it: {folder / SCRIPT}")
    elif bug:
        yield from ("", "This script shows it:")
    if bug:
        yield from ("", bug.reproducer.rstrip())

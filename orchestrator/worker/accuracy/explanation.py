"""Say where a loss of accuracy comes from, and what brings the model back within its limits."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from orchestrator.model.fingerprint import HINT
from orchestrator.model.reports import Failure
from orchestrator.worker.accuracy import layers
from orchestrator.worker.accuracy.evaluation import Evaluation
from orchestrator.worker.accuracy.float_layers import NoRemedy, Search
from orchestrator.worker.literals import literal

SHARE_OF_TIMEOUT = 0.75  # no new step begins once the test has taken this much of its time


def explained(failure: Failure, evaluation: Evaluation) -> Failure:
    journal, report = evaluation.journal, evaluation.journal.report
    journal.enter("explain")
    spent = sum(report.stage_seconds.values())
    deadline = time.monotonic() + SHARE_OF_TIMEOUT * evaluation.trial.timeout - spent
    report.failure = failure
    with _attempt(evaluation, "the error was not measured layer by layer"):
        graph = layers.float_graph(evaluation)
        report.layers = layers.against_float(evaluation, graph)
        with _attempt(evaluation, "the runtime was not measured layer by layer"):
            report.layers = layers.with_runtime(evaluation, graph, report.layers)
        if evaluation.compiler.reference is not None:
            with _attempt(evaluation, "no layers to keep in float were found"):
                report.keep_in_float, figures = Search(evaluation, graph, deadline).run()
                report.notes.append(f"with these layers kept in float: {figures}")
    if not report.keep_in_float:
        return failure
    advice = f"it passes with keep_in_float = {literal(report.keep_in_float)}"
    return replace(failure, message=f"{failure.message}{HINT}{advice}")


@contextmanager
def _attempt(evaluation: Evaluation, otherwise: str) -> Iterator[None]:
    """The verdict is on disk first, so that no error, crash or timeout in here can change it."""
    journal, notes = evaluation.journal, evaluation.journal.report.notes
    notes.append(sudden := f"{otherwise}: the test crashed or ran out of time there")
    journal.close()
    journal.enter("explain")
    try:
        with torch.no_grad():
            yield
    except NoRemedy as reason:
        notes.append(f"{otherwise}: {reason}")
    except Exception as error:
        notes.append(f"{otherwise}: {type(error).__name__}: {error!s:.300}")
    notes.remove(sudden)

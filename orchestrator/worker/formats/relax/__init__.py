"""Relax modules as cases: a TVMScript file, or a graph fuzzer's folder.

TVM is imported late, since a pipeline may send such a case to an environment that lacks it.
"""

from __future__ import annotations

from orchestrator.model.requests import Reduce
from orchestrator.model.trials import Trial
from orchestrator.worker.failures import Failed
from orchestrator.worker.journal import Journal
from orchestrator.worker.programs.subject import Subject

SAMPLE = """
@R.function
def main(x: R.Tensor((2,), "float32")):
    with R.dataflow():
        y = R.add(x, R.const(1, "float32"))
        R.output(y)
    return y
"""


def warm_up() -> None:
    """The parser's first use costs more than a small case does."""
    from orchestrator.worker.formats.relax import examination, loading, reduction  # noqa: F401

    loading.parse(SAMPLE).script()


def examine(trial: Trial, journal: Journal) -> None:
    for backend in filter(None, (trial.backend, trial.backend.reference)):
        if backend.compiler != "tvm":
            message = f'a Relax case needs the compiler "tvm", and this is "{backend.compiler}"'
            raise Failed.because("parse", "load", message)
        if backend.stages[-1].name != "build":
            message = 'a Relax case needs a backend whose stages end with "build"'
            raise Failed.because("parse", "load", message)
    from orchestrator.worker.formats.relax.examination import RelaxExamination

    RelaxExamination(trial, journal).run()


def subject(request: Reduce) -> Subject:
    assert request.report.failure
    if request.report.failure.signature.stage == "load":  # TVM has no stage of that name
        from orchestrator.worker.formats.relax.unloadable import UnloadableSubject

        return UnloadableSubject(request)
    from orchestrator.worker.formats.relax.reduction import RelaxSubject

    return RelaxSubject(request)

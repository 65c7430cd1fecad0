"""A reduction that runs beside the second run never has a say in the verdict."""

import threading
import time

import pytest

from orchestrator.gate.head_start import HeadStart
from orchestrator.model.evidence import Attempt
from orchestrator.model.reports import Failure, Report, Signature


def attempt(kind=None):
    return Attempt(Report(kind and Failure(Signature(kind, "run", "values"), "")))


def test_it_leaves_a_core_to_the_second_run_and_then_takes_it():
    asked, confirmed = threading.Event(), threading.Event()

    def reduce(width):
        before = width()
        asked.set()
        confirmed.wait()
        return before, width()

    ahead = HeadStart(lambda: 4)
    ahead.beside(lambda: asked.wait() and attempt("compute"), attempt("compute"), reduce)
    confirmed.set()
    assert ahead.finding.result() == (3, 4)


@pytest.mark.parametrize(
    ("runs", "counts"),
    [([None, "compute"], None), (["parse", "compute"], "compute"), (["crash", "crash"], "crash")],
    ids=["a pass stands", "an error beside it is tried alone", "and stands if it comes again"],
)
def test_it_ends_when_the_second_run_disagrees(runs, counts):
    def endless(width):
        while width():
            time.sleep(0.001)

    ahead, attempts = HeadStart(lambda: 2), map(attempt, runs)
    second = ahead.beside(lambda: next(attempts), attempt("compute"), endless)
    assert (second.failure and second.failure.kind, ahead.finding) == (counts, None)


@pytest.mark.exhaustive
def test_the_verdict_is_told_before_the_reduction_ends(warm):
    warm.case("a", "x.neg().sum(dtype=torch.bool)", "[torch.tensor([1, -1])]")
    warm.pipeline(backends='[backends.b]\ncompiler = "inductor"')
    run = warm.run("--jobs", 2)
    assert run.output.index("FAILING s/a@b  compile") < run.output.index("FAILED  s/a@b")
    assert (run["s/a@b"]["outcome"], run["s/a@b"]["reduction"]["ops_after"]) == ("failed", 1)

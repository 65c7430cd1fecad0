"""The built-in sources, through the gate."""

import pytest

from orchestrator.producers.pipeline.plan import Selection, make_plan
from orchestrator.spec.pipeline import load
from orchestrator.worker.sources import reported


def source(name, options="", more=""):
    return f'[suites.s]\nsource = "{name}"\noptions = {{ {options} }}\n{more}'


@pytest.mark.exhaustive
def test_a_one_function_compiler_gets_the_operator_suite(warm):
    suite = source("operators", 'operators = ["sin", "cos"], dtypes = ["float32"]')
    backend = '[backends.b]\ncompiler = "toy:buggy"\noptions = { needs = ["cos"] }'
    warm.pipeline("", backend, suite)
    run = warm.run()
    assert {x["operator"]: x["outcome"] for x in run.results.values()} == {
        "cos": "failed",
        "sin": "passed",
    }
    (failed,) = (result for result in run.results.values() if result["blocking"])
    assert failed["reduction"]["operators"] == ["aten.cos.default"]


def test_a_wrong_option_of_a_source_is_exit_2(warm):
    warm.pipeline(suites=source("generated", "cuont = 3"))
    run = warm.run()
    assert (run.status, 'Did you mean "count"?' in run.output) == (2, True)


def test_a_time_budget_adds_graphs_to_the_count(warm):
    warm.pipeline(suites=source("generated", "count = 2, size = 3", "seconds = 1"))
    run = warm.run()
    optional = list(run.column("optional").values())
    assert (run.status, optional[:3]) == (0, [False, False, True])


def test_a_reported_bug_runs_on_its_own_compiler_and_on_any_new_one(project):
    backends = '[backends.tvm]\ncompiler = "tvm"\n[backends.toy]\ncompiler = "toy:correct"'
    pipeline = load(project.pipeline("", backends, source("reported")))
    tests = make_plan(pipeline, Selection(), lambda *_: reported.list_items()).tests
    compilers = {
        name: {t.case.split(".")[0] for t in tests if t.backend == name} for name in ("tvm", "toy")
    }
    every = {"tvm", "inductor", "executorch", "onnxruntime", "openvino"}
    assert compilers == {"tvm": {"tvm"}, "toy": every}

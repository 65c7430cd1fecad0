"""Whole hunts, on compilers of one function."""

import json
import os
import shutil
import signal

import pytest
from support import Run, run_reproducer
from warm import WarmProject

COMPILER = """
import torch

aten = torch.ops.aten

def wrong_sums(program):
    module = program.module()
    for node in module.graph.find_nodes(op="call_function", target=aten.add.Tensor):
        node.target = aten.mul.Tensor
        node.kwargs = {}
    module.recompile()
    return module

def takes_nothing(program):
    raise NotImplementedError("no kernel for this graph")
"""


def hunt(project, compiler, *flags, programs=8):
    project.write("own.py", COMPILER)
    if compiler:
        project.pipeline(backends=f'[backends.b]\ncompiler = "{compiler}"', suites="")
    bounds = ("--minutes", 10, "--programs", programs, "--seed", 1, "--jobs", 1)
    return project.run("--backend", "b", *bounds, *flags, command="hunt")


def with_outcome(run, outcome):
    return [x for x in run.results.values() if x["outcome"] == outcome]


@pytest.mark.exhaustive
def test_a_right_compiler_is_green(warm):
    run = hunt(warm, "toy:correct", programs=60)
    assert run.status == 0 and set(run.column("outcome").values()) == {"passed"}
    assert sum(x["metrics"]["programs"] for x in run.results.values()) >= 42


@pytest.fixture(scope="module")
def killed(tmp_path_factory, _servers):
    """A hunt that was killed at its first finding, and a later one of another backend."""
    project = WarmProject(tmp_path_factory.mktemp("killed"))
    project.write("own.py", COMPILER)
    backends = '[backends.b]\ncompiler = "own:takes_nothing"\n'
    project.pipeline(backends=f'{backends}[backends.a]\ncompiler = "own:wrong_sums"', suites="")
    flags = ("--backend", "a", "--minutes", 3, "--seed", 1, "--jobs", 1)
    with project.start("hunt", *flags, start_new_session=True) as process:
        next(line for line in process.stdout if line.startswith("FAILED"))
        os.killpg(process.pid, signal.SIGKILL)
    first = Run(process.returncode, "", project.root / "artifacts")
    return project, first, first.report, hunt(project, None, programs=3)


@pytest.mark.exhaustive
def test_a_killed_hunt_leaves_its_finding_in_the_reports_and_the_corpus(killed):
    project, first, report, _ = killed
    (finding,) = with_outcome(first, "failed")
    assert first.status == -signal.SIGKILL and not report["complete"]
    assert finding["bug"] in report["bugs"]
    corpus = json.loads((project.root / ".regress/corpus/a.json").read_text())
    assert [bug["cause"] for bug in corpus["bugs"]] == [finding["cause"]]


@pytest.mark.exhaustive
def test_a_later_hunt_leaves_the_zip_and_the_case_of_a_finding(killed):
    _, first, _, later = killed
    (finding,) = with_outcome(first, "failed")
    assert all((later.artifacts / x).is_file() for x in (finding["bundle"], *finding["files"]))


@pytest.mark.exhaustive
def test_a_hunt_that_could_check_nothing_is_red(killed):
    *_, later = killed
    assert later.status == 1 and "could pass no program" in later.report["problems"][0]


def test_an_unknown_backend_is_a_usage_error(project):
    project.pipeline(suites="")
    run = project.regress("hunt", "--backend", "tyo", "--minutes", 1)
    assert run.status == 2 and "tyo" in run.output


@pytest.fixture(scope="module")
def hunted(shared_warm):
    return shared_warm, hunt(shared_warm, "own:wrong_sums", "--artifacts", "first")


def test_a_finding_is_reduced_and_stands_alone(hunted, tmp_path):
    _, run = hunted
    findings = with_outcome(run, "failed")
    assert run.status == 1 and findings
    for finding in findings:
        assert "aten.add.Tensor" in finding["reduction"]["operators"]
    assert min(x["reduction"]["ops_after"] for x in findings) == 1
    assert run_reproducer(run.bundle(findings[0]["id"]), tmp_path).returncode == 1


def test_a_run_in_the_same_folder_leaves_the_findings(hunted, warm):
    shutil.copytree(hunted[1].artifacts, warm.root / "artifacts")
    finding = with_outcome(hunted[1], "failed")[0]
    warm.case("a")
    warm.pipeline()
    for _ in range(2):
        folder = warm.run().artifacts
        assert all((folder / name).exists() for name in (finding["bundle"], *finding["files"]))


def test_a_finding_replays_as_a_case_file(hunted, warm):
    (_, run), project = hunted, warm
    (name,) = with_outcome(run, "failed")[0]["files"]
    project.write("cases/found.py", (run.artifacts / name).read_text())
    project.write("own.py", COMPILER)
    backends = '[backends.b]\ncompiler = "own:wrong_sums"\n[backends.c]\ncompiler = "toy:correct"'
    project.pipeline(backends=backends)
    outcomes = project.run("--no-reduce").column("outcome")
    assert outcomes == {"s/found@b": "failed", "s/found@c": "passed"}


def test_accepted_causes_are_known_in_the_next_hunt(hunted):
    project, first = hunted
    causes = {x["cause"] for x in with_outcome(first, "failed")}
    assert project.regress("accept", "--artifacts", "first").status == 0
    again = hunt(project, None)
    assert again.status == 0 and {x["cause"] for x in with_outcome(again, "known")} == causes

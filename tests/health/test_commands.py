"""The compile health of a captured program, and of a `command` suite."""

import json
import sys

import pytest
from capture.recorded import record

PROGRAM = """
import os, sys, torch

def step(x):
    x = x.sin()
    {}
    return x.cos()

compiled = torch.compile(step, backend="eager")
for size in sys.argv[1:]:
    compiled(torch.randn(int(size)))
"""
PRINT, COMMAND = 'print("", end="")', "capture/command@torch"
SUITE = f'[suites.run]\ncommand = [{json.dumps(sys.executable)}, "program.py", "2", "3"]\n'
BACKEND = '[backends.b]\ncompiler = "inductor"\n'


def capture(project, *flags, sizes=(2,), env=None):
    return project.regress("capture", *flags, "--", sys.executable, "program.py", *sizes, env=env)


@pytest.mark.exhaustive
def test_a_command_suite_is_held_to_its_limits_and_its_budgets(warm):
    limit = 'stages = [{ name = "dynamo", max_recompiles = 1 }]'
    warm.pipeline("budgets.graph_breaks = 0", backends=BACKEND + limit, suites=SUITE)
    warm.write("program.py", PROGRAM.format("pass"))
    base = warm.run("--artifacts", "base")
    assert base.status == 0
    assert base["run/command@b"]["metrics"] == {"graph_breaks": 0, "recompiles": 1}
    warm.write("program.py", PROGRAM.format(PRINT))
    run = warm.run("--baseline", "base")
    (red,) = (result for result in run.results.values() if result["blocking"])
    assert (run.status, red["id"], red["bundle"]) == (1, "run/command@b", None)
    assert "1 graph break is new (program.py:6 in step: " in red["message"]


def test_an_override_cannot_give_one_function_of_a_command_a_limit(warm):
    override = '[[overrides]]\ntest = "run/program.py::*@b"\nbudgets.recompiles = 0'
    warm.pipeline(override, backends=BACKEND, suites=SUITE)
    run = warm.run()
    assert run.status == 2 and "recompiles holds for a command as a whole" in run.output


@pytest.mark.parametrize("flags", [("--max-graph-breaks", "-1"), ("--new-recompiles", "1")])
def test_a_flag_that_makes_no_sense_is_refused_before_the_program_runs(project, flags):
    project.write("program.py", "open('ran', 'w')")
    run = capture(project, *flags)
    assert run.status == 2 and flags[0] in run.output and not (project.root / "ran").exists()


@pytest.mark.exhaustive
def test_the_flags_of_capture(project):
    project.write("program.py", PROGRAM.format(PRINT))
    assert capture(project, "--artifacts", "base", "--max-graph-breaks", 1).status == 0
    run = capture(project, "--max-graph-breaks", 0, "--max-recompiles", 0, sizes=(2, 3))
    assert run.status == 1 and "x.size(0) was 2, and is now 3" in run.output
    assert run[COMMAND]["message"].startswith("max_graph_breaks = 0: found 1; max_recompiles = 0")
    project.write("program.py", "\n\n" + PROGRAM.format(PRINT))
    assert capture(project, "--baseline", "base").status == 0
    project.write("program.py", PROGRAM.format("os.getpid()"))
    assert capture(project, "--baseline", "base").status == 1
    run = capture(project, "--baseline", "base", "--new-graph-breaks", 1)
    assert run.status == 0 and "new graph break at program.py:6" in run.output


@pytest.mark.exhaustive
def test_no_secret_and_no_data_reaches_the_reports(project):
    secret, name = "hunter2-0123456789", "customer-alice"
    project.write("names.txt", f"{name}-1 {name}-22")
    body = f'def step(x, name):\n    print("{secret}"[:0], end="")\n    return x + len(name)\n'
    calls = 'for name in open("names.txt").read().split():\n    compiled(torch.randn(2), name)'
    compiling = 'compiled = torch.compile(step, backend="eager")'
    project.write("program.py", f"import torch\n{body}\n{compiling}\n{calls}")
    run = capture(project, "--max-recompiles", 0, env={"API_TOKEN": secret})
    assert run.status == 1 and "a Python value changed: name" in run.output
    texts = [run.output, *(x.read_text() for x in run.artifacts.rglob("*") if x.is_file())]
    assert not any(secret in text or name in text for text in texts)


@pytest.mark.exhaustive
def test_processes_that_leave_no_time_to_tidy_up_are_heard_and_share_their_breaks(project):
    more = """
    def other(x):
        os.getpid()
        return x + 1

    os.chdir("/")
    for _ in range(2):
        if not os.fork():
            torch.compile(other, backend="eager")(torch.ones(2))
            os._exit(0)
        os.wait()
    """
    project.write("program.py", PROGRAM.format(PRINT) + more.replace("\n    ", "\n"))
    health = record(project, "program.py", 2).health()
    assert [(x.place, x.function) for x in health.events] == [
        ("program.py:6", "step"),
        ("program.py:14", "other"),
    ]
    assert (health.graphs, health.gap) == (4, "")


@pytest.mark.exhaustive
def test_a_program_that_failed_is_no_baseline(project):
    project.write("program.py", PROGRAM.format("pass") + "sys.exit(1)")
    assert capture(project, "--artifacts", "base")[COMMAND]["health"]["gap"]
    project.write("program.py", PROGRAM.format(PRINT))
    run = capture(project, "--baseline", "base")
    assert "budgets.graph_breaks was not checked" in run.output

"""What the judge inside a program says of right compilers and of wrong ones."""

import pytest
import torch

from capture.recorded import PROGRAMS, failures, record, unjudged

PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider"]
# Each test of compile_checks.py, with how its failure begins and what else that says.
FAULTS = {
    "values[swapped]": ("call 1, off by ", "output 0: 3 of 3 values differ"),
    "gradient": ("call 1, off by 100%", "gradient of weight"),
    "second_call": ("call 2", "output 0"),
    "without_source": ("call 1", "output 0"),
    "same_draws": ("call 1", "output 0"),
    "scale_of_output": ("call 1", "output scale"),
    "scale_of_input": ("call 1", "input 0.scale"),
    "detached": ("call 1", "gradient of input 1"),
    "tangent": ("call 1", "tangent of output 0"),
    "hessian": ("call 1", "second derivative by input 0"),
    "buffer": ("call 1", "model.running_mean"),
    "late_hook[forward]": ("call 300", "output 0"),
    "late_hook[full_backward]": ("call 300", "the number of backward hooks"),
    "grown_values": ("call 2778", "500, expected 1800"),
    "first_nan": ("call 2778", "nan, expected"),
    "first_nan_gradient": ("call 778", "gradient of input"),
    "swallowed": ("RuntimeError", "no kernel"),
    "suppressed": ("a compile error is suppressed", "no kernel"),
    "recompile_limit": ("<lambda> hit the recompile limit", "runs in eager"),
}
if torch.__version__ >= "2.15":
    # It leaves a call with a tangent to eager, and raises an error at a second derivative.
    del FAULTS["tangent"], FAULTS["hessian"]


@pytest.fixture(scope="module")
def faulty(shared_programs):
    chosen = (f"compile_checks.py::test_{name}" for name in FAULTS)
    return record(shared_programs, *PYTEST, *chosen, env={"MY_TOKEN": "x"})


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_caught_in_its_call(faulty, name):
    first = failures(faulty, f"::test_{name}::")[0]
    assert first.startswith(FAULTS[name][0])
    assert FAULTS[name][1] in first


def test_a_long_run_is_counted_whole_and_judged_in_part(faulty):
    (calls,) = (x for x in faulty.calls.values() if "test_grown_values" in x.name)
    assert calls.count == 3000
    assert 3 <= len({x.call for x in calls.verdicts}) < 300


@pytest.mark.sampled(3)
@pytest.mark.parametrize("backend", ["aot_eager", "eager", "inductor"])
def test_right_programs_pass_and_each_is_judged(programs, backend):
    recording = record(programs, *PYTEST, "sound_checks.py", env={"BACKENDS": backend})
    assert (recording.ended.status, failures(recording)) == (0, [])
    # These get a second opinion from the gate.
    assert all("test_compiled_autograd" in name for name in unjudged(recording))


@pytest.mark.exhaustive
def test_nothing_of_the_programs_is_kept_alive(project):
    program = """
        import gc, torch, weakref
        gc.disable()
        step = torch.compile(lambda model, x: model(x).sin(), backend="aot_eager")
        model = torch.nn.Linear(4, 4)
        step(model, torch.ones(4)).sum().backward()
        gc.collect()
        x = torch.ones(4)
        y = step(model, x)
        y.sum().backward()
        alive = [weakref.ref(x), weakref.ref(y), weakref.ref(model.weight.grad)]
        del x, y, model.weight.grad
        assert not any(reference() is not None for reference in alive)
    """
    project.write("job.py", program)
    assert record(project, "job.py").ended.status == 0


@pytest.mark.exhaustive
def test_every_call_is_judged_on_request(project):
    text = "import torch\nsine = torch.compile(torch.sin, backend='eager')\n"
    project.write("job.py", text + "for _ in range(50):\n    sine(torch.ones(2))")
    (calls,) = record(project, "job.py", every_call=True).calls.values()
    assert {x.call for x in calls.verdicts if x.is_whole_pass} == set(range(1, 51))


def test_graphs_are_judged_on_copies_where_nothing_can_fork(programs):
    """As on a GPU."""
    programs.write("conftest.py", "import os\nimport torch._dynamo\ndel os.fork")
    faults = "gradient", "buffer", "same_draws", "scale_of_output", "scale_of_input"
    wrong = ["compile_checks.py::test_" + name for name in faults]
    sound = "regions", "optimizer", "quantized_as_torchao_does"
    right = ["sound_checks.py::test_" + name for name in sound]
    recording = record(programs, *PYTEST, *wrong, *right, env={"MY_TOKEN": "x"})
    verdicts = [x for calls in recording.calls.values() for x in calls.verdicts]
    assert {x.level for x in verdicts if x.backward} == {"graph"}
    assert {name.rpartition("::")[0] for name in unjudged(recording)} <= set(wrong)
    assert all(failures(recording, name) for name in wrong)
    assert not failures(recording, "sound_checks")


@pytest.mark.exhaustive
def test_inductors_own_random_numbers_are_given_to_eager(project):
    program = """
        import torch
        def noisy(x):
            x = torch.feature_dropout(x, 0.2, True)
            return torch.dropout(x, 0.3, True) + torch.randn_like(x) * torch.randint(9, x.shape)
        torch.compile(noisy)(torch.randn(9, 40, requires_grad=True)).square().sum().backward()
    """
    project.write("job.py", program)
    (calls,) = record(project, "job.py").calls.values()
    assert [(x.is_whole_pass, x.report.gradients) for x in calls.verdicts] == [(True, True)]


@pytest.mark.exhaustive
@pytest.mark.parametrize("script", sorted(x.name for x in (PROGRAMS / "bugs").glob("*.py")))
def test_a_silent_bug_from_a_public_report_is_caught(programs, script):
    recording = record(programs, f"bugs/{script}")
    assert recording.ended.status == 0
    assert failures(recording)

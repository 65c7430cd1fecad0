"""No process that forks has initialised CUDA, on a machine with a simulated GPU."""

import json
from pathlib import Path

import pytest
from support import ENVIRONMENT

SIMULATION = Path(__file__).with_name("simulated_gpu.py").read_text()
OWN_OPERATOR = """
torch.cuda.init()

@torch.library.custom_op("mine::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2

twice.register_fake(torch.empty_like)
"""


@pytest.fixture
def diary(project):
    return project.write("site/diary", "")


def on_machine_with_gpu(project, diary, backends, more=""):
    site = project.write("site/sitecustomize.py", SIMULATION).parent
    variables = f"PYTHONPATH = {json.dumps(str(site))}, GPU_DIARY = {json.dumps(str(diary))}"
    environments = f"{ENVIRONMENT}variables = {{ {variables} }}\n{more}"
    project.pipeline(backends=backends, environments=environments)
    return project.run("--jobs", 1)


@pytest.mark.exhaustive
def test_a_cpu_backend_traces_and_reduces_and_never_opens_the_gpu(project, diary):
    project.case("net", "x.sin().relu()")
    project.case("sound", "x.sin()", more="assert not torch.cuda.is_available()")
    project.write(
        "tracer.py",
        """
        import os, torch, toy

        def buggy(program):
            assert os.environ.get("CUDA_VISIBLE_DEVICES") != "", "other libraries see the GPU"
            if not torch.cuda.is_available():
                torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
            return toy.buggy(program)
        """,
    )
    run = on_machine_with_gpu(project, diary, '[backends.b]\ncompiler = "tracer:buggy"')
    assert run.column("outcome") == {"s/net@b": "failed", "s/sound@b": "passed"}
    reduction = run["s/net@b"]["reduction"]
    assert (reduction["operators"], reduction["verified"]) == (["aten.relu.default"], True)
    # The script is an ordinary program, and may look at the GPU.
    assert diary.read_text().split() in ([], ["initialised"])


@pytest.mark.exhaustive
def test_a_case_that_opens_the_gpu_itself_is_run_and_reduced_apart(project, diary):
    project.case("net", "twice(x.sin())", "[torch.ones(1)]", more=OWN_OPERATOR)
    backends = '[backends.b]\ncompiler = "toy:buggy"\noptions.needs = ["twice"]'
    reduction = on_machine_with_gpu(project, diary, backends)["s/net@b"]["reduction"]
    assert (reduction["operators"], reduction["verified"]) == (["mine.twice.default"], True)
    assert set(diary.read_text().split()) == {"initialised"}


@pytest.mark.exhaustive
def test_a_preload_that_opens_the_gpu_is_left_to_the_tests(project, diary):
    project.case("net")
    project.write("site/opens.py", "import torch\ntorch.cuda.init()")
    backends = '[backends.b]\ncompiler = "toy:correct"'
    run = on_machine_with_gpu(project, diary, backends, 'preload = ["opens"]')
    assert run["s/net@b"]["outcome"] == "passed"
    assert "tests start cold" in run.output and "CUDA" in run.output
    assert "forked" not in diary.read_text()


def test_a_server_for_a_gpu_warms_up_without_it(project, diary):
    project.case("net")
    backends = '[backends.b]\ncompiler = "inductor"\ndevice = "cuda:1"'
    run = on_machine_with_gpu(project, diary, backends)
    assert 'there is no device "cuda:1"' in run["s/net@b"]["reason"]
    assert "start cold" not in run.output and not diary.read_text()


@pytest.mark.exhaustive
def test_inductor_on_the_cpu_passes_there(project, diary):
    project.case("net")
    run = on_machine_with_gpu(project, diary, '[backends.b]\ncompiler = "inductor"')
    assert run["s/net@b"]["outcome"] == "passed"
    assert "start cold" not in run.output and not diary.read_text()

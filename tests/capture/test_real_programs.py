"""The frameworks and launchers through which people really call torch.compile."""

import subprocess
import sys
import sysconfig

import pytest
from support import run_reproducer

from capture.recorded import failures, record, unjudged

pytestmark = pytest.mark.exhaustive
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "distributed.py"]
ORDERS = ["outer", "inner", "fsdp", "summed"]


@pytest.mark.parametrize("order", [*ORDERS, "tensor"])
def test_each_rank_is_judged_with_its_gradients(programs, order):
    recording = record(programs, *TORCHRUN, order, "aot_eager")
    assert sorted(x.name.partition(":train")[2] for x in recording.calls.values()) == [
        ":rank0",
        ":rank1",
    ]
    assert (recording.ended.status, failures(recording), unjudged(recording)) == (0, [], [])
    assert all(any(x.report.gradients for x in y.verdicts) for y in recording.calls.values())


@pytest.mark.parametrize("order", ORDERS)
def test_one_bug_on_two_ranks_is_one_bug(programs, order):
    run = programs.regress("capture", "--", sys.executable, *TORCHRUN, order, "wrong")
    failed = [x for x in run.results.values() if x["outcome"] == "failed"]
    assert [x["reduction"]["operators"] for x in failed] == [["torch.tanh"]] * 2
    assert len(run.report["bugs"]) == 1


@pytest.mark.parametrize("name", ["trainer", "generate", "lightning", "notebook", "package"])
@pytest.mark.parametrize("backend", ["right", "wrong"])
def test_a_framework(programs, name, backend):
    recording = record(programs, "frameworks.py", name, backend)
    assert (recording.ended.status, bool(recording.calls)) == (0, True)
    if backend == "right":
        assert (failures(recording), unjudged(recording)) == ([], [])
    else:
        assert "values differ" in failures(recording)[0]


def test_torch_from_a_pth_file(programs):
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", "bare"], cwd=programs.root, check=True
    )
    (packages,) = programs.root.glob("bare/lib/*/site-packages")
    (packages / "shared.pth").write_text(sysconfig.get_path("purelib"))
    job = "import backends, torch\nf = torch.compile(torch.tanh, backend=backends.swapped)"
    programs.write("job.py", job + "\nf(torch.ones(3))")
    run = programs.regress("capture", "--", programs.root / "bare/bin/python", "job.py")
    assert run["capture/command@torch"]["outcome"] == "passed"
    assert [x["verified"] for x in run.column("reduction").values() if x] == [True]


@pytest.mark.parametrize(
    "name",
    [
        "hessian_zero",
        "late_forward_hook",
        "method_hot_reload",
        "region_reads_old_global",
        "scatter_then_clear",
    ],
)
def test_a_reported_bug_gets_a_script_that_stands_alone(programs, tmp_path, name):
    run = programs.regress("capture", "--", sys.executable, f"bugs/{name}.py")
    (result,) = (x for x in run.results.values() if x["outcome"] == "failed")
    assert (result["kind"], result["reduction"]["verified"]) == ("compute", True)
    assert result["private_bundle"] is None
    assert "AssertionError" in run_reproducer(run.bundle(result["id"]), tmp_path / "alone").stderr

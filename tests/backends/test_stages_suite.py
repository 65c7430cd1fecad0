"""suites/stages, which shows each kind of stage on the real compilers."""

import zipfile

import pytest
import torch
from backends.shipped import adopt, dumped

pytestmark = pytest.mark.exhaustive


@pytest.fixture(scope="module")
def run(shared_warm):
    adopt(shared_warm, "suites/stages")
    return shared_warm.run("--jobs", 1, "--no-reduce")


def test_it_ends_green(run):
    outcomes = run.column("outcome")
    assert outcomes.pop("dense/mlp@cuda") == ("passed" if torch.cuda.is_available() else "skipped")
    assert set(outcomes.values()) == {"passed"}
    assert run.status == 0


def test_results_say_how_much_was_delegated(run):
    lowered, portable = (run[f"dense/mlp@{x}"]["metrics"] for x in ("step_by_step", "portable"))
    assert lowered["delegated"] == 8 and lowered["undelegated"] == 0
    assert portable["delegated"] == 0 and portable["undelegated"] == 9
    assert lowered["bytes"] == dumped(run, "dense/mlp@step_by_step")["mlp.pte"].stat().st_size
    assert run["dense/mlp@int8"]["metrics"]["undelegated"] == 0


def test_a_pipeline_runs_no_further_than_its_last_stage(run):
    assert "bytes" not in run["dense/mlp@edge_graph"]["metrics"]
    stages = run["dense/mlp@aot_graph"]["stage_seconds"]
    assert "aot" in stages and "inductor" not in stages
    assert "backend" in run["dense/mlp@other_backend"]["stage_seconds"]


def test_golden_files_are_what_the_program_takes_and_gives(run):
    from executorch.runtime import Runtime

    files = dumped(run, "dense/mlp@step_by_step")
    x, y = (
        torch.frombuffer(bytearray(files[f"mlp_{name}.bin"].read_bytes()), dtype=torch.float32)
        for name in ("input", "expected_output")
    )
    program = Runtime.get().load_program(files["mlp.pte"])
    torch.testing.assert_close(
        program.load_method("forward").execute([x.view(4, 16)])[0].ravel(), y
    )


def test_dumps_and_the_etrecord_are_published(run):
    files = dumped(run, "dense/mlp@step_by_step")
    assert "executorch_call_delegate" in files["partition.txt"].read_text()
    assert "<svg" in files["partition.svg"].read_text()
    assert any("edge_dialect" in name for name in zipfile.ZipFile(files["etrecord.bin"]).namelist())
    assert "cpp_fused" in dumped(run, "dense/mlp@inductor")["inductor.txt"].read_text()

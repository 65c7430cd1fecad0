"""CUDA's errors, in its own words, raised by a compiler on the CPU."""

import pytest

from orchestrator.model.reports import Report
from orchestrator.worker.device_failures import reassigned
from orchestrator.worker.failures import failure_from

COMPILER = """
def failing(program, text):
    raise RuntimeError(text)
"""
NO_ROOM = {
    "torch": "CUDA out of memory. Tried to allocate 1024.00 GiB.",
    "context": "CUDA error: out of memory",
    "cublas": "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    "triton": "Triton Error [CUDA]: out of memory",
}
# A kernel that asks for more than any block may have is the compiler's own fault.
TOO_GREEDY = "out of resource: shared memory, Required: 300000, Hardware limit: 232448."


@pytest.fixture(scope="module")
def run(shared_warm):
    shared_warm.case("net")
    shared_warm.write("mine.py", COMPILER)
    table = '[backends.{}]\ncompiler = "mine:failing"\noptions.text = "{}"\n'
    texts = NO_ROOM | {"greedy": TOO_GREEDY}
    shared_warm.pipeline(backends="".join(table.format(*pair) for pair in texts.items()))
    return shared_warm.run("--no-reduce", "--jobs", 1)


@pytest.mark.parametrize("backend", NO_ROOM)
def test_a_gpu_without_room_is_not_the_compilers_bug(run, backend):
    result = run[f"s/net@{backend}"]
    assert (result["outcome"], result["kind"]) == ("error", "infrastructure")
    assert NO_ROOM[backend] in result["message"]


def test_a_kernel_that_cannot_fit_is(run):
    assert (run["s/net@greedy"]["outcome"], run["s/net@greedy"]["kind"]) == ("failed", "compile")


def test_a_kernels_assert_is_one_failure_whoever_notices_it():
    ran = Report(stage_seconds={"run": 1.0})
    waited = RuntimeError("CUDA error: device-side assert triggered")
    next_graph = RuntimeError("Triton Error [CUDA]: device-side assert triggered")
    first = reassigned(failure_from(waited, "run", "run"), ran)
    assert (
        reassigned(failure_from(next_graph, "compile", "inductor"), ran).signature
        == first.signature
    )
    # Autotuning runs kernels too, and eager's asserts are the case's.
    assert reassigned(failure_from(next_graph, "compile", "inductor"), Report()).kind == "compile"
    assert reassigned(failure_from(waited, "parse", "reference"), ran).kind == "parse"

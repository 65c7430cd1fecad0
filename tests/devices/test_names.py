import pytest

from orchestrator.model.errors import UsageError
from orchestrator.spec.pipeline import load


def loaded(project, keys):
    project.case("net")
    return load(project.pipeline(backends=f"[backends]\nb = {{ {keys} }}"))


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ('compiler = "inductor", device = "gpu"', 'Did you mean "cuda"'),
        ('compiler = "inductor", device = "gpu:1", required = true', 'Did you mean "cuda"'),
        ('compiler = "toy:correct", device = "cdua"', 'no device named "cdua"'),
        ('compiler = "tvm", device = "cuda"', 'the target "llvm" builds for the device "cpu"'),
        ('compiler = "tvm", device = "cuda", target.kind = "c"', 'the target "c"'),
        ('compiler = "tvm", target = "cuda -arch=sm_90"', 'the device "cuda", not "cpu"'),
        ('compiler = "tvm", target = \'{"arch": "x", "kind": "cuda"}\'', 'the target "cuda"'),
        ('compiler = "tvm", device = "cuda", target = "vulkan"', 'the device "vulkan"'),
    ],
)
def test_a_device_that_could_never_run_is_refused(project, keys, complaint):
    with pytest.raises(UsageError, match=f"backends.b.device.*{complaint}"):
        loaded(project, keys)


@pytest.mark.parametrize(
    "keys",
    [
        *(f'compiler = "inductor", device = "{x}"' for x in ("cuda:3", "xpu", "mps", "npu:1")),
        'compiler = "inductor", device = "ours", required = true',
        'compiler = "tvm", device = "cuda:1", target = "nvidia/nvidia-a100"',
        'compiler = "tvm", device = "cuda", target = { kind = "cuda", host = "llvm" }',
        'compiler = "tvm", target = "raspberry-pi/4b-aarch64"',
    ],
)
def test_real_devices_are_taken(project, keys):
    assert "b" in loaded(project, keys).file.backends

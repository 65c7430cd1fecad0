"""A kernel against its reference: what is caught, what passes, and what is said to matter."""

import importlib
import re
import sys
import textwrap
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from support import REPOSITORY, run_script
from torch import nn

from orchestrator.testing import CaveatWarning, assert_matches

sys.path.append(str(REPOSITORY / "benchmarks"))
from kernel_cases import KERNELS, custom_operators, in_python  # noqa: F401

BY_NAME = {kernel.name: kernel for kernel in KERNELS}
CONDITIONS = {
    "matmul_drops_last_block": "only when the last size is no multiple of 16",
    "tree_sum_needs_power_of_two": "only when the last size is no power of two",
    "sum_of_one_thread_block": "only when the last size is more than 1024",
    "bmm_forgets_batch_offset": "only when the first size is more than 1",
    "transpose_swaps_its_sizes": "only when the first size differs from the last size",
    "mean_squeezes_too_much": "only when a size is 1",
    "swiglu_ignores_strides": "only when input 0 is transposed",
    "tanh_ignores_storage_offset": "only when input 0 starts at an offset in its storage",
    "add_misreads_expanded": "only when input 1 is expanded along its first axis",
    "softmax_without_maximum": "only when input 0 has large values, of about 128",
    "drops_its_relu": "has both signs",
    "linear_caches_by_pointer": "called again with new values at the same address",
    "softmax_gives_zeros": "in the backward pass",
    "swiglu_misreads_strided_gradient": "only when the output's gradient is a slice",
    "offsets_of_16_bits": "only when there are more than about 32768 elements",
}


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)


def error_of(function, args, reference, **keywords):
    with pytest.raises(AssertionError) as caught:
        assert_matches(function, args, reference=reference, **keywords)
    return caught.value


def run(error, folder):
    """Its script, from its own folder if it needs files."""
    if beside := re.search(r"beside it: (.*)/repro\.py", str(error)):
        return run_script(beside[1])
    (folder / "repro.py").write_text(error.script)
    return run_script(folder)


@pytest.mark.sampled(9)
@pytest.mark.parametrize("name", [x.name for x in KERNELS if x.fault])
def test_a_wrong_kernel_is_caught_and_its_script_shows_it(name, tmp_path):
    kernel = BY_NAME[name]
    error = error_of(kernel.function, kernel.example(), kernel.reference)
    assert CONDITIONS.get(name, "wrong ") in str(error).splitlines()[1]
    ended = run(error, tmp_path)
    assert ended.returncode == 1 and "AssertionError" in ended.stderr, ended.stderr


@pytest.mark.sampled(8)
@pytest.mark.parametrize("name", [x.name for x in KERNELS if not x.fault])
def test_a_sound_kernel_passes(name):
    kernel = BY_NAME[name]
    assert_matches(kernel.function, kernel.example(), reference=kernel.reference)


MENDABLE = """
    import ctypes, torch
    from torch import nn

    def poke(x, place):
        ctypes.c_float.from_address(x.data_ptr() + 4 * place).value = 1.5

    def reference(x, *, scale):
        return x.sin() * scale

    def kernel(x, *, scale):
        x, out = x.contiguous(), torch.empty(x.shape)
        out.copy_(x.sin() * scale)
        {}
        return out
"""


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("out[..., x.shape[-1] // 8 * 8 :] = 0", "the last size is no multiple of 8"),
        ("out += 0 * torch.empty(x.shape)", "does not start as zeros"),
        ("x.numel() % 4 and poke(out, x.numel())", "a tensor that it allocates: .* writes outside"),
        ("x.numel() % 4 and poke(x, x.numel())", "input 0: the kernel writes outside"),
    ],
    ids=["tail", "garbage", "past the output", "past the input"],
)
def test_its_script_passes_once_the_kernel_is_mended(fault, said, tmp_path, monkeypatch, request):
    name = "mendable_" + re.sub(r"\W", "_", request.node.callspec.id)
    source = tmp_path / f"{name}.py"
    source.write_text(textwrap.dedent(MENDABLE).format(fault))
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module(name)
    error = error_of(module.kernel, [torch.randn(4, 16)], module.reference, kwargs={"scale": 2.0})
    assert re.search(said, str(error)) and "cut to 1 element" in str(error)
    assert "AssertionError" in run(error, tmp_path).stderr
    source.write_text(textwrap.dedent(MENDABLE).format("pass"))
    assert run(error, tmp_path).returncode == 0


def test_dimensions_that_the_reference_needs_equal_stay_equal():
    seen = []

    def kernel(a, b, bias, count):
        seen.append((*a.shape, *b.shape, *bias.shape, count))
        return torch.addmm(bias, a, b)

    example = [torch.randn(8, 8), torch.randn(8, 8), torch.randn(8), 8]
    assert_matches(
        kernel, example, reference=lambda a, b, bias, n: (a @ b + bias).view(n, len(bias))
    )
    assert all(k == k2 and n == n2 and m == count for m, k, k2, n, n2, count in seen)
    assert any(len({m, k, n}) == 3 for m, k, _, n, *_ in seen)
    assert {1, 1031} <= {sizes[1] for sizes in seen}


def test_a_count_that_only_the_kernel_needs_follows_the_size():
    def kernel(x, count, block):
        assert block & (block - 1) == 0
        return torch.cat([y.sin() for y in x.flatten()[:count].split(64 * block)]).view(x.shape)

    assert_matches(kernel, [torch.randn(4, 16), 64, 16], reference=lambda x, *_: x.sin())


def test_a_tensor_that_cannot_be_varied_is_named():
    held = SimpleNamespace(bias=torch.randn(()))
    with pytest.warns(CaveatWarning, match="varied, and so not input 1"):
        assert_matches(
            lambda x, y: y.bias + x, [torch.randn(4), held], reference=lambda x, y: x + y.bias
        )


def one_pass_layer_norm(x):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * ((x * x).mean(-1, keepdim=True) - mean * mean + 1e-5).rsqrt()


def test_a_formula_that_cancels_only_at_tiny_sizes_passes():
    x = torch.randn(8, 64)
    assert_matches(one_pass_layer_norm, [x], reference=lambda x: F.layer_norm(x, x.shape[-1:]))


def test_a_slight_error_at_a_large_size_is_no_rounding():
    def kernel(x):
        return x.sum(-1) - x[..., 4096::512].sum(-1)

    error = error_of(kernel, [torch.rand(8, 64) * 8], lambda x: x.sum(-1), reduce=False)
    assert "8209" in str(error)


def test_a_refusal_is_no_failure_unless_it_did_harm():
    def refusing(x):
        if x.shape[-1] % 8 or not x.is_contiguous() or (x < 0).any():
            raise NotImplementedError
        return x.sqrt() ** 2

    def harming(x):
        if x.shape[-1] % 8:
            x.zero_()
            raise NotImplementedError
        return x.clone()

    assert_matches(refusing, [torch.rand(4, 16)], reference=torch.clone)
    assert "wrote to its input" in str(error_of(harming, [torch.rand(4, 16)], torch.clone))


def test_a_kernel_that_takes_only_whole_vectors_is_still_tried_off_its_block():
    def kernel(x):
        assert len(x) % 16 == 0
        return F.pad(x[: len(x) // 64 * 64].sin(), (0, len(x) % 64))

    assert "does not match" in str(error_of(kernel, [torch.randn(64)], torch.sin, reduce=False))


def test_a_forward_only_kernel_is_held_to_gradients_only_if_the_example_asks():
    def kernel(x):
        return x.detach().sin() + x

    x = torch.randn(4, 8)
    assert_matches(kernel, [x], reference=lambda x: x.sin() + x)
    error = error_of(kernel, [x.requires_grad_()], lambda x: x.sin() + x, reduce=False)
    assert "gradient of input 0" in str(error)


def test_constant_weights_of_a_closure_and_its_reference_are_moved_together(tmp_path):
    norm = nn.LayerNorm(8)
    gain, shift = norm.weight, norm.bias
    x = torch.randn(4, 8)
    assert_matches(lambda x: F.layer_norm(x, [8]) * gain + shift, [x], reference=norm)
    error = error_of(lambda x: F.layer_norm(x, [8]) * gain - shift, [x], norm)
    assert "constant weights are moved (bias)" in str(error)
    assert "AssertionError" in run(error, tmp_path).stderr
    assert (gain == 1).all()


@pytest.mark.exhaustive
@pytest.mark.parametrize("module", ["in_cpp", "in_triton"])
def test_compiled_kernels(module):
    from subprocess import run

    if module == "in_triton":
        pytest.importorskip("triton")
    ended = run(
        [sys.executable, REPOSITORY / "benchmarks/kernel_faults.py", module], capture_output=True
    )
    wrong = re.search(rb"caught of (\d+)", ended.stdout)[1]
    assert b"| regress | %s | 0 |" % wrong in ended.stdout

"""assert_matches with a compiler: what it takes, what it leaves alone, and what it says."""

import random
import subprocess
import sys
import threading

import pytest
import torch
from support import FIXTURES, clean_environment, run_script
from torch import nn

from orchestrator.model.built_in import COMPILING
from orchestrator.testing import CaveatWarning, MismatchError, assert_matches

EAGER_GRAPHS = {"torch_backend": "aot_eager"}
SHARED = nn.BatchNorm1d(4)


def correct(program):
    return program.module()


def doubling(program):
    module = program.module()
    return lambda *args, **kwargs: 2 * module(*args, **kwargs)


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.syspath_prepend(FIXTURES)


def without_source():
    exec("def function(x, scale=1):\n    return x.relu() * scale", names := {})
    return names["function"]


def closure():
    layer, shift = nn.Linear(4, 4).eval(), torch.randn(4)
    return lambda x, scale: layer(x) * scale + shift


class Scaled(nn.Linear):
    def forward(self, x, scale):
        return super().forward(x) * scale


@pytest.mark.parametrize("make", [without_source, closure, lambda: Scaled(4, 4)])
def test_any_callable_passes_on_a_right_compiler_and_fails_on_a_wrong_one(make):
    given = make(), [torch.randn(3, 4)], {"scale": 3}
    assert_matches(*given, compiler=correct)
    with pytest.raises(AssertionError, match=r"does not match eager on doubling: .*values differ"):
        assert_matches(*given, compiler=doubling, reduce=False)


def test_the_callers_arguments_weights_modes_and_random_streams_stay():
    local, history, lock = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout()), [], threading.Lock()
    local.lock = lock

    def step(x):
        history.append(1)
        return local(SHARED(x.mul_(2)))

    x = torch.randn(8, 4)
    tensors = [x, *local.state_dict().values(), *SHARED.state_dict().values()]
    before = [y.clone() for y in tensors], torch.get_rng_state(), random.getstate()
    config = torch._dynamo.config.fail_on_recompile_limit_hit
    assert_matches(step, [x], **EAGER_GRAPHS)
    assert all(map(torch.equal, tensors, before[0]))
    assert torch.equal(torch.get_rng_state(), before[1]) and random.getstate() == before[2]
    assert history == [] and local.training and local[0].weight.grad is None
    assert torch._dynamo.config.fail_on_recompile_limit_hit == config


def in_backward(graph, inputs):
    def run(*given):
        return [y.detach() + (y - y.detach()) * 2 for y in graph(*given)]

    return run


def losing_writes(graph, inputs):
    return lambda *given: graph(*(x.clone() for x in given))


def copying(graph, inputs):
    return lambda *given: [y.clone() for y in graph(*given)]


def counting():
    count = torch.zeros(())
    return lambda x: x + count.add_(1)


@pytest.mark.parametrize(
    ("backend", "function", "said"),
    [
        (in_backward, nn.Linear(4, 2), "gradient of weight"),
        (losing_writes, lambda x: x.add_(1) * 2, "input 0"),
        (losing_writes, counting(), "buffer count"),
        (copying, lambda x: x[1:], "aliases nothing"),
    ],
    ids=["gradients", "mutation", "state", "aliasing"],
)
def test_more_than_values_is_judged(backend, function, said):
    with pytest.raises(AssertionError, match=said):
        assert_matches(function, [torch.randn(3, 4)], torch_backend=backend, reduce=False)


def off_by_one(graph, inputs):
    return lambda *given: [y + 1 for y in graph(*given)]


@pytest.mark.parametrize("plain", [nn.Linear(4, 4), closure()], ids=["module", "closure"])
def test_what_is_compiled_already_is_judged_with_its_own_settings(plain):
    args = [torch.randn(3, 4)] if isinstance(plain, nn.Module) else [torch.randn(3, 4), 2]
    assert_matches(torch.compile(plain, backend="eager"), args)
    with pytest.raises(AssertionError, match="values differ"):
        assert_matches(torch.compile(plain, backend=off_by_one), args)


def test_a_part_that_is_compiled_already_does_not_spoil_eager():
    part = torch.compile(nn.Linear(4, 4), backend=off_by_one)
    with pytest.raises(AssertionError, match="values differ"):
        assert_matches(lambda x: part(x), [torch.randn(4)], torch_backend=off_by_one, reduce=False)


def test_a_view_of_a_large_tensor_keeps_its_strides_and_is_not_copied_whole():
    seen = []

    def compiler(program):
        def run(x):
            seen.append((x.stride(), x.untyped_storage().nbytes()))
            return program.module()(x)

        return run

    assert_matches(torch.sin, [torch.randn(2**18, 4)[1000:1008].mT], compiler=compiler)
    assert seen[0][0] == (1, 4) and seen[0][1] < 1000


def test_a_custom_operator_without_a_reference_is_said_to_be_unjudged():
    @torch.library.custom_op("test_matches::off", mutates_args=())
    def off(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    off.register_fake(torch.empty_like)
    with pytest.warns(CaveatWarning, match="test_matches::off itself was not judged"):
        assert_matches(lambda x: off(x), [torch.randn(3)], compiler=correct)


@pytest.mark.parametrize(
    ("keywords", "error", "said"),
    [
        ({"args": torch.ones(2)}, TypeError, r"a list of arguments, such as \[x\]"),
        ({"function": nn.ReLU}, TypeError, r"Give ReLU\(\.\.\.\)"),
        ({"reference": "eager"}, TypeError, "reference must be a function"),
        ({"compiler": "indcutor"}, ValueError, 'Did you mean "inductor"'),
        ({"compiler": "eager"}, ValueError, "held to itself"),
        ({"tolerence": {"atol": 1}}, ValueError, 'Did you mean "tolerance"'),
        ({"timeout": 3}, ValueError, "only a pipeline can honour"),
        ({"reference": lambda x: x.no_such}, ValueError, "the reference cannot serve"),
        ({"function": lambda x: x * 0, "compiler": correct}, ValueError, "all zero"),
        ({"compiler": correct, "device": "xpu"}, RuntimeError, "nothing was judged"),
    ],
)
def test_a_mistake_is_named_and_is_neither_a_pass_nor_a_mismatch(keywords, error, said):
    with pytest.raises(error, match=said):
        assert_matches(**{"function": torch.sin, "args": [torch.randn(3)], **keywords})


def test_importing_it_needs_no_torch_and_calling_it_says_so():
    text = """if True:
        import sys
        from orchestrator.testing import assert_matches
        assert not {"torch", "pydantic"} & set(sys.modules)
        sys.modules["torch"] = None
        assert_matches(abs, [1])"""
    ended = subprocess.run(
        [sys.executable, "-c", text], env=clean_environment(), capture_output=True
    )
    assert b"assert_matches needs PyTorch" in ended.stderr.splitlines()[-1]


def test_the_card_holds_the_message_as_text():
    def kernel(x):
        raise RuntimeError("<script>alert(1)</script>")

    with pytest.raises(MismatchError) as caught:
        assert_matches(kernel, [torch.randn(3)], reference=torch.sin)
    card = caught.value._repr_html_()
    assert card.startswith("<iframe sandbox") and "card cause" in card
    assert "&amp;lt;script&amp;gt;alert(1)" in card and "<script>" not in card


def model_with_a_relu():
    layers = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.ReLU(), nn.Linear(8, 2)).eval()
    return lambda x: layers(x).sin()


@pytest.mark.exhaustive
@pytest.mark.parametrize("make", [model_with_a_relu, without_source])
def test_a_compilers_failure_is_reduced_to_a_script(toy, make, tmp_path):
    import toy

    with pytest.raises(AssertionError) as caught:
        assert_matches(make(), [torch.randn(3, 4)], compiler=toy.buggy)
    text = str(caught.value)
    assert "-> 1 operator" in text and "aten.relu" in caught.value.script in text + "\n"
    assert "tanh" not in caught.value.script


@pytest.mark.exhaustive
def test_a_real_bug_of_inductor_comes_with_its_culprit(tmp_path):
    from orchestrator.worker.sources.reported.cases.inductor import output_aliases_input as case

    with pytest.raises(AssertionError, match="culprit: ") as caught:
        assert_matches(case.Model(), case.get_inputs())
    (tmp_path / "repro.py").write_text(caught.value.script)
    assert "AssertionError" in run_script(tmp_path).stderr


@pytest.mark.exhaustive
@pytest.mark.parametrize("compiler", COMPILING)
def test_every_built_in_compiler_takes_a_closure(compiler):
    assert_matches(model_with_a_relu(), [torch.randn(3, 4)], compiler=compiler)

"""The float64 run excuses rounding, and nothing else."""

import pytest
import torch

from orchestrator.protocol import Tolerance
from orchestrator.worker.judge.compare import Comparison
from orchestrator.worker.judge.float64 import InFloat64, Widener
from orchestrator.worker.judge.observe import observe
from orchestrator.worker.portable.case import Call


def wrong(model, compiled, *inputs):
    def seen(function, call):
        return observe(function, None, call, ())

    def precise():
        call = Widener().call(Call(inputs, {}))
        with InFloat64():
            return seen(model, call)

    call = Call(inputs, {})
    return bool(
        Comparison(Tolerance(), precise).mismatches(seen(compiled, call), seen(model, call))
    )


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def chain(x):
    for _ in range(6):
        x = x * 1.1 + x.sin() * 0.3 - 0.05
    return x


def variance(x):
    return x.square().mean(-1) - x.mean(-1).square()


def test_rounding_only_at_the_end_is_no_bug():
    x = random(8, 32).bfloat16()
    assert (chain(x) - chain(x.float())).abs().max() > 0.03
    assert not wrong(chain, lambda x: chain(x.float()).bfloat16(), x)
    assert wrong(chain, lambda x: (chain(x.float()) * 1.1).bfloat16(), x)


def test_another_order_of_summation_is_no_bug():
    x = 300 + random(32, 200)

    def reordered(x):
        return x.square().t().contiguous().sum(0) / 200 - x.mean(-1).square()

    assert (variance(x) - reordered(x)).abs().max() > 0.01
    assert not wrong(variance, reordered, x)
    assert wrong(variance, lambda x: reordered(x) + 0.5, x)


@pytest.mark.parametrize("last", [torch.floor, lambda x: x.floor().long(), lambda x: x >= 1500])
def test_a_near_tie_is_settled_by_float64(last):
    a = (random(4096).abs() * 30 + 20).half()
    b = (1500 / a.float()).half()

    def compiled(a, b):
        return last(a.float() * b.float()).to(last(a).dtype)

    assert not torch.equal(compiled(a, b), last(a * b))
    assert not wrong(lambda a, b: last(a * b), compiled, a, b)


def test_an_argmax_that_is_no_tie_is_not_excused():
    assert wrong(torch.argmax, lambda x: x.argmax() - 1, torch.tensor([1.0, 2.0, 2.001]))


def test_where_eager_overflows_only_eager_or_float64_will_do():
    x = torch.tensor([300.0, 2.0]).half()

    def model(x):
        return x * x / 100

    assert model(x)[0].isinf()
    assert not wrong(model, lambda x: model(x.float()).half(), x)
    assert wrong(model, lambda x: torch.tensor([7.0, 0.04]).half(), x)
    assert wrong(model, lambda x: torch.tensor([900.0, 0.5]).half(), x)


def test_large_elements_do_not_excuse_a_bug_in_a_small_one():
    x = torch.cat([random(200) * 1000, torch.ones(1)]).bfloat16()

    def compiled(x):
        y = chain(x.float()).bfloat16()
        y[-1] *= 2
        return y

    assert wrong(chain, compiled, x)


def test_the_float64_run_keeps_strides():
    def model(x):
        return x.as_strided((2,), (1,)) * 1

    assert wrong(model, lambda x: model(x.contiguous()), torch.arange(6.0)[::2])


def test_the_float64_run_keeps_aliases():
    base = torch.ones(4)
    wide = Widener().call(Call((base[:3], base[1:]), {}))
    wide.args[0].mul_(2)
    assert wide.args[1].tolist() == [2, 2, 1]


def test_the_second_opinion_is_asked_only_when_needed():
    seen = observe(torch.sin, None, Call((random(3),), {}), ())
    assert Comparison(Tolerance(), lambda: 1 / 0).mismatches(seen, seen) == []

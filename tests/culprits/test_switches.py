"""Every kind of Inductor's parts can be switched off, in every supported release of torch."""

from concurrent.futures import ThreadPoolExecutor

import pytest

ATTENTION = "torch.bmm(torch.bmm(x[0], x[1].transpose(1, 2)).softmax(-1), x[1])"


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("part", "forward", "check"),
    [
        ("vectorization", "x.exp()", 'check_not = "Vectorized"'),
        ("code_generation", "x.exp()", 'check_not = "cpp_fused"'),
        ("lowering:aten.exp", "x.exp()", 'check = "= torch.ops.aten.exp.default("'),
        ("decomposition:aten.sinc", "x.sinc()", 'check = "= torch.ops.aten.sinc.default("'),
        ("_sfdp_pattern_13", ATTENTION, 'check_not = "scaled_dot_product"'),
    ],
)
def test_the_code_shows_that_a_part_is_off(warm, part, forward, check):
    warm.case("a", forward, "[torch.randn(2, 2, 8, 8)]")
    backend = f'compiler = "inductor"\nstages = ["dynamo", "aot", {{ name = "inductor", {check} }}]'
    warm.pipeline(
        backends=f'[backends.on]\n{backend}\n[backends.off]\n{backend}\ndisable = ["{part}"]'
    )
    assert warm.run("--no-reduce").column("outcome") == {"s/a@on": "failed", "s/a@off": "passed"}


@pytest.fixture
def apply_workaround():
    from orchestrator.worker.compilers.inductor import private_switches, switches

    untouched = private_switches.Snapshot()
    yield lambda *names: exec(switches.workaround(names), {})
    untouched.restore()


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_a_workaround_holds_for_a_compile_in_another_thread(apply_workaround):
    import torch

    def draws_as_eager_does():
        draws = []
        for function in (torch.rand_like, torch.compile(lambda x: torch.rand_like(x))):
            torch.manual_seed(0)
            draws.append(function(torch.ones(8)))
        return torch.equal(*draws)

    apply_workaround("random")
    assert in_another_thread(draws_as_eager_does)


def test_every_setting_of_a_workaround_reaches_other_threads(apply_workaround):
    import torch

    from orchestrator.worker.compilers.inductor.private_switches import SETTINGS, SWITCHES

    def settings():
        owners = (name.rsplit(".", 1) for name in SETTINGS)
        return [getattr(eval(module, {"torch": torch}), name, None) for module, name in owners]

    before = settings()
    apply_workaround(*SWITCHES, "remove_noop_ops")
    assert in_another_thread(settings) == settings() != before

"""Every kind of Inductor's parts can be switched off, in every supported release of torch."""

import pytest

ATTENTION = "torch.bmm(torch.bmm(x[0], x[1].transpose(1, 2)).softmax(-1), x[1])"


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

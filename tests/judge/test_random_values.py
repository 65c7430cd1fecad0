"""Random outputs are held to eager's spread."""

import pytest

OTHER_STREAM = "(torch.rand(7), f(*a))[1]"
DROPOUT = "nn.functional.dropout(x, 0.2, True)", "[torch.randn(40, 50) + 1]"
NOISE = "x + 0.1 * torch.randn_like(x)", "[torch.linspace(-1, 1, 1024)]"


@pytest.mark.parametrize(
    "case",
    [
        DROPOUT,
        NOISE,
        ("torch.rand(()) + x[0, 0]",),
        ("(torch.randn_like(x) * 3).exp()", "[torch.randn(300)]"),
        ("x / torch.rand_like(x)", "[torch.randn(300)]"),
        ("x.softmax(-1).multinomial(1)", "[torch.randn(20, 9)]"),
        ("torch.where(torch.rand(()) < 0.1, x * 5, x)",),
    ],
)
def test_another_stream_is_no_bug(judged, case):
    for skipped in range(1, 7):
        assert judged(f"(torch.rand({skipped}), f(*a))[1]", *case).failure is None


@pytest.mark.parametrize(
    ("change", "case", "said"),
    [
        ("f(*a) * torch.nan", DROPOUT, "finite"),
        (f"{OTHER_STREAM}.index_fill(0, torch.tensor(3), torch.inf)", NOISE, "finite"),
        ("a[0] * 0", DROPOUT, "mean"),
        (f"{OTHER_STREAM} * 0.8", DROPOUT, "mean"),
        ("a[0] * 1", DROPOUT, "square"),
        ("a[0] * 1", NOISE, "distance"),
        (f"{OTHER_STREAM}.flip(0)", NOISE, "distance"),
    ],
)
def test_another_spread_is_a_bug(judged, change, case, said):
    failure = judged(change, *case).failure
    assert failure.signature.cause == "values spread"
    assert any(said in x.text or "distance" in x.text for x in failure.mismatches)


def test_a_branch_that_is_seldom_taken_counts_as_random(judged):
    report = judged("a[0] * 5", "torch.where(torch.rand(()) < 0.04, x * 5, x)")
    assert report.failure is None
    assert "only its statistics were judged" in "".join(report.caveats)

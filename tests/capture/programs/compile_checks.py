"""A test suite that asserts nothing of its results."""

import os

import backends
import pytest
import scaled
import torch

PASSWORD = os.environ["MY_TOKEN"]


@pytest.mark.parametrize("backend", ["eager", backends.swapped])
def test_values(backend):
    class Net(torch.nn.Module):
        def forward(self, x, *, shift):
            y = x.exp() + shift
            return torch.tanh(y) * 2  # the faulty line

    torch.compile(Net(), backend=backend)(torch.tensor([-1.3, 0.2, 0.7]), shift=1)


def test_gradient():
    weight = torch.randn(3, requires_grad=True)
    torch.compile(lambda x: x * weight, backend=backends.doubled_gradient)(
        torch.ones(3)
    ).sum().backward()


def test_swallowed():
    with pytest.raises(Exception, match="no kernel"):
        torch.compile(lambda x: x.cos(), backend=backends.refusing)(torch.ones(3))


def test_second_call():
    sine = torch.compile(lambda x: x.sin(), backend=backends.stale)
    sine(torch.ones(3)), sine(torch.zeros(3))


def test_elusive(monkeypatch):
    monkeypatch.setenv("IN_THE_PROGRAM", "1")
    login = {"password": PASSWORD}

    @torch.library.custom_op("checks::sign", mutates_args=())
    def sign(x: torch.Tensor, key: str) -> torch.Tensor:
        return x + len(key)

    sign.register_fake(lambda x, key: torch.empty_like(x))

    def signed(x):
        return sign(torch.tanh(x), PASSWORD) + len(login)

    torch.compile(signed, backend=backends.only_in_the_program)(torch.ones(3))


def test_without_source():
    names = {"torch": torch}
    exec("def hidden(x):\n    return torch.tanh(x + 1)", names)
    torch.compile(names["hidden"], backend=backends.swapped)(torch.ones(3))


def test_same_draws():
    layer = torch.nn.Linear(8, 8)
    noisy = torch.compile(
        lambda x: torch.tanh(layer(torch.randn_like(x))) * 0.01 + torch.randn_like(x),
        backend=backends.swapped,
    )
    noisy(torch.ones(4, 8))


def test_scale_of_output():
    torch.compile(scaled.quantized, backend=scaled.doubled_scale)(torch.randn(2, 3))


def test_scale_of_input():
    halve = torch.compile(lambda x: x.mul_(0.5) is None, backend=scaled.doubled_scale)
    halve(scaled.quantized(torch.randn(2, 3)))


def test_detached():
    x, y = (torch.randn(3, requires_grad=True) for _ in range(2))
    torch.compile(lambda x, y: x * y.detach(), backend=backends.without_detach)(
        x, y
    ).sum().backward()


def test_tangent():
    with torch.autograd.forward_ad.dual_level():
        x = torch.autograd.forward_ad.make_dual(torch.randn(3), torch.ones(3))
        torch.compile(lambda x: x.exp(), backend=backends.without_tangents)(x)


def test_hessian():
    potential = torch.compile(lambda q: (q.pow(2) * 3).sum(), backend="aot_eager")
    torch.autograd.functional.hessian(potential, torch.ones(3))


def test_buffer():
    torch.compile(torch.nn.BatchNorm1d(3), backend=backends.without_writes)(torch.randn(4, 3))


@pytest.mark.parametrize("hook", ["forward", "full_backward"])
def test_late_hook(hook):
    class Net(torch.nn.Sequential):
        def forward(self, x):
            return self[0](x).sin()

    net = Net(torch.nn.Linear(3, 3))
    compiled = torch.compile(net, backend="eager")
    for step in range(300):
        if step == 299:
            getattr(net[0], f"register_{hook}_hook")(
                lambda _, x, y: y * 2 if hook == "forward" else None
            )
        compiled(torch.ones(3, requires_grad=True)).sum().backward()


def test_grown_values():
    double = torch.compile(lambda x: x * 2, backend=backends.saturating)
    for step in range(3000):
        double(torch.full([3], 900.0 if step == 2777 else 1.0))


def test_first_nan():
    net = torch.compile(torch.nn.BatchNorm1d(2), backend=backends.nan_at_seven)
    for step in range(3000):
        net(torch.tensor([[0.7 if step == 2777 else 0.5, 1], [0, 0]]))


def test_suppressed():
    with torch._dynamo.config.patch(suppress_errors=True):
        torch.compile(lambda x: x.tan(), backend=backends.refusing)(torch.ones(3))


def test_recompile_limit():
    scaled = torch.compile(lambda x, name: x * len(name), backend="eager")
    with torch._dynamo.config.patch(recompile_limit=2):
        for name in "abc":
            scaled(torch.ones(3), name)


def test_unjudged(tmp_path):
    @torch.library.custom_op("checks::logged", mutates_args=())
    def logged(x: torch.Tensor) -> torch.Tensor:
        with (tmp_path / "log").open("a") as log:
            log.write("x")
        return x.clone()

    logged.register_fake(torch.empty_like)
    torch.compile(lambda x: logged(x), backend="eager")(torch.ones(3))
    assert (tmp_path / "log").read_text() == "x"


def test_crash():
    torch.compile(lambda x: x.neg(), backend=backends.crashing)(torch.ones(3))


def test_first_nan_gradient():
    compiled = torch.compile(lambda x: x.sin(), backend=backends.nan_gradient_at_seven)
    for call in range(1, 1001):
        compiled(torch.full([2], 0.7 if call == 778 else 0.8, requires_grad=True)).sum().backward()

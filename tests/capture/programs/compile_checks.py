"""A test suite that asserts nothing of its results."""

import os

import backends
import pytest
import torch

PASSWORD = os.environ["MY_TOKEN"]


@pytest.mark.parametrize("backend", ["eager", backends.swapped])
def test_values(backend):
    class Net(torch.nn.Module):
        def forward(self, x, *, shift):
            y = x.exp() + shift
            return torch.tanh(y) * 2  # the faulty line

    torch.compile(Net(), backend=backend)(torch.randn(3), shift=1)


def test_gradient():
    weight = torch.randn(3, requires_grad=True)
    torch.compile(lambda x: x * weight, backend=backends.doubled_gradient)(torch.ones(3))


def test_swallowed():
    with pytest.raises(Exception, match="no kernel"):
        torch.compile(lambda x: x.cos(), backend=backends.refusing)(torch.ones(3))


def test_second_call():
    sine = torch.compile(lambda x: x.sin(), backend=backends.stale)
    sine(torch.ones(3)), sine(torch.zeros(3))


def test_elusive(monkeypatch):
    monkeypatch.setenv("IN_THE_PROGRAM", "1")
    login = {"password": PASSWORD}

    def signed(x):
        return torch.tanh(x) + len(PASSWORD) + len(login)

    torch.compile(signed, backend=backends.only_in_the_program)(torch.ones(3))


def test_unsavable():
    numbers = (n for n in range(9))
    torch.compile(lambda x: x.abs() + 1 + next(numbers), backend="eager")(torch.ones(3))


def test_own_error():
    with pytest.raises(Exception, match="size"):
        torch.compile(lambda x: x @ x, backend="eager")(torch.ones(2, 3))


def test_crash():
    torch.compile(lambda x: x.neg(), backend=backends.crashing)(torch.ones(3))

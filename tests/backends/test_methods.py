"""A model with several methods and one state, tested as it ships."""

import pytest
from support import run_reproducer

pytest.importorskip("executorch")

COUNTER = """
import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.full((3,), 5))

    def add(self, x):
        self.total.add_(x)
        x.mul_(2)
        return {{"total": self.total.clone()}}

    def read(self, x, *, shift):
        return {read}


def get_methods():
    return ["add", "read"]


def get_calls():
    for step in (4, -20):
        yield "add", [torch.arange(3) + step]
        yield "read", {{"x": torch.arange(3), "shift": torch.tensor(1)}}
"""
BACKENDS = """
[backends.edge]
compiler = "executorch"
[backends.inductor]
compiler = "inductor"
stages = ["dynamo", "aot"]
[backends.toy]
compiler = "toy:correct"
"""


@pytest.mark.exhaustive
def test_methods_share_their_state_in_one_program(warm):
    warm.write("cases/a.py", COUNTER.format(read="self.total * x + shift"))
    warm.pipeline(backends=BACKENDS)
    run = warm.run("--no-reduce")
    assert run["s/a@edge"]["outcome"] == run["s/a@inductor"]["outcome"] == "passed"
    assert "takes one method" in run["s/a@toy"]["message"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("flags", [[], ["--no-reduce"]])
def test_a_bug_that_needs_another_methods_writes_has_a_script(warm, tmp_path, flags):
    # ExecuTorch's remainder of integers is wrong below zero, where only `add` takes the total.
    warm.write("cases/a.py", COUNTER.format(read="self.total % 7 + x"))
    warm.pipeline(backends='[backends.edge]\ncompiler = "executorch"')
    run = warm.run(*flags)
    assert run["s/a@edge"]["kind"] == "compute"
    assert flags or run["s/a@edge"]["reduction"]["operators"] == ["aten.remainder.Scalar"]
    assert "AssertionError" in run_reproducer(run.bundle("s/a@edge"), tmp_path / "zip").stderr

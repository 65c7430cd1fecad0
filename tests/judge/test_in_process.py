"""The judge needs no server, no pipeline and no case file."""

from types import SimpleNamespace

import pytest
import torch
from support import FIXTURES

from orchestrator.model.trials import Backend
from orchestrator.worker.judge.in_process import judge

CASE = SimpleNamespace(get_model=torch.nn.ReLU, get_inputs=lambda: [torch.randn(5)])


@pytest.mark.parametrize(("compiler", "kind"), [("toy:correct", None), ("toy:buggy", "compute")])
def test_a_model_in_memory_is_judged_and_the_random_stream_stays(monkeypatch, compiler, kind):
    monkeypatch.syspath_prepend(FIXTURES)
    before = torch.get_rng_state()
    failure = judge(CASE, Backend(compiler)).failure
    assert (failure and failure.kind) == kind
    assert torch.equal(torch.get_rng_state(), before)

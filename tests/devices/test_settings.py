"""What a case finds set, where torch says that there is a GPU."""

import os
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from orchestrator.worker.portable.case import TF32_NOTE, Case

WAYS_TO_ASK = [
    'torch.set_float32_matmul_precision("high")',
    'torch.set_float32_matmul_precision("medium")',
    "torch.backends.cuda.matmul.allow_tf32 = True",
    'torch.backends.cuda.matmul.fp32_precision = "tf32"',
    'torch.backends.cudnn.fp32_precision = "tf32"',
    'torch.backends.fp32_precision = "tf32"',
]


@pytest.fixture(autouse=True)
def _gpu():
    with mock.patch.dict(os.environ), mock.patch("torch.cuda.is_available", lambda: True):
        yield


@pytest.mark.parametrize("line", [*WAYS_TO_ASK, ""])
def test_tf32_is_off_however_it_was_turned_on(line):
    torch.backends.cuda.matmul.fp32_precision = "none"
    case = Case(SimpleNamespace(get_model=lambda: exec(line) or torch.nn.ReLU()), "case")
    case.model()
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    assert "tf32" not in (
        matmul.fp32_precision,
        cudnn.conv.fp32_precision,
        cudnn.rnn.fp32_precision,
    )
    # These raise if the old and the new settings disagree.
    assert not matmul.allow_tf32 and not cudnn.allow_tf32
    assert torch.get_float32_matmul_precision() == "highest"
    assert (TF32_NOTE in case.notes) == (line in WAYS_TO_ASK)


def test_the_first_model_is_seeded_before_cuda_is_initialised():
    with mock.patch("torch.cuda.manual_seed_all") as seed:
        Case(SimpleNamespace(get_model=torch.nn.ReLU), "case").model()
    seed.assert_called_once_with(0)

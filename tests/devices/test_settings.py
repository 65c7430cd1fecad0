"""What a case finds set, where torch says that there is a GPU."""

import os
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from orchestrator.worker.portable.case import Case


@pytest.fixture(autouse=True)
def _gpu():
    with mock.patch.dict(os.environ), mock.patch("torch.cuda.is_available", lambda: True):
        yield


def test_the_first_model_is_seeded_before_cuda_is_initialised():
    with mock.patch("torch.cuda.manual_seed_all") as seed:
        Case(SimpleNamespace(get_model=torch.nn.ReLU), "case").model()
    seed.assert_called_once_with(0)

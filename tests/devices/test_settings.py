"""What a case finds set, where torch says that there is a GPU."""

import itertools
import os
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from orchestrator.testing import assert_matches
from orchestrator.worker.portable.case import Case


@pytest.fixture
def _gpu():
    with mock.patch.dict(os.environ), mock.patch("torch.cuda.is_available", lambda: True):
        yield


@pytest.mark.usefixtures("_gpu")
def test_the_first_model_is_seeded_before_cuda_is_initialised():
    with mock.patch("torch.cuda.manual_seed_all") as seed:
        Case(SimpleNamespace(get_model=torch.nn.ReLU), "case").model()
    seed.assert_called_once_with(0)


def test_a_default_device_holds_for_the_call_and_not_for_the_judge():
    def kernel(x):
        assert torch.empty(0).is_meta
        return x.flip(0).cumsum(0)[-1]

    x = torch.randn(40, 3, requires_grad=True)
    with torch.device("meta"):
        assert_matches(kernel, [x], reference=lambda x: x.sum(0), varied_runs=False)
        with pytest.raises(AssertionError, match="values differ"):
            assert_matches(kernel, [x], reference=lambda x: x[1:].sum(0), reduce=False)


@pytest.mark.parametrize("failing_call", [2, 5])
def test_a_shortage_of_memory_in_an_extra_run_is_no_pass(failing_call):
    calls = itertools.count(1)

    def reference(x):
        if next(calls) == failing_call:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        return x.sin()

    with pytest.raises(RuntimeError, match="the GPU ran out of memory"):
        assert_matches(torch.sin, [torch.randn(3)], reference=reference)

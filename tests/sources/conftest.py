import itertools

import pytest
import torch

from orchestrator.worker.portable.case import Case


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """A process that has run a multi-threaded operator cannot fork safely."""
    torch.set_num_threads(1)


@pytest.fixture
def load(tmp_path):
    """Load a case's text as the worker does."""
    numbers = itertools.count()

    def load_text(text):
        path = tmp_path / f"item{next(numbers)}.py"
        path.write_text(text)
        return Case.from_file(path)

    return load_text

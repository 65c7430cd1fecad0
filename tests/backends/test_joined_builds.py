"""Kernels that are built in one file do what each does alone."""

import random

import pytest
import torch

from orchestrator.worker.compilers.inductor.private_joining import JOINER

pytestmark = pytest.mark.exhaustive


@pytest.fixture
def store(tmp_path):
    torch.compiler.reset()
    JOINER.use(str(tmp_path / "store"), cores=1)
    with torch._inductor.config.patch(compile_threads=1, fx_graph_cache=False):
        yield tmp_path / "store"
    JOINER.use("", cores=1)


def three_new_kernels():
    a, b, c = (random.SystemRandom().random() for _ in range(3))

    def function(x, index):
        x = (x * a).sin() @ x
        x = (x + b).relu() @ x
        return x[index] - c

    return function


def test_they_share_one_library_and_keep_their_results_and_errors(store):
    function, x = three_new_kernels(), torch.randn(4, 4)
    compiled = torch.compile(function)
    torch.testing.assert_close(compiled(x, torch.tensor([3, 0])), function(x, torch.tensor([3, 0])))
    links = [path for path in store.iterdir() if path.is_symlink()]
    assert (len(links), len({link.resolve() for link in links})) == (3, 1)
    with pytest.raises(RuntimeError, match="index out of bounds"):
        compiled(x, torch.tensor([4, 0]))


def test_one_that_does_not_build_raises_as_it_does_alone(store):
    with (
        torch._inductor.config.patch({"cpp.inject_relu_bug_TESTING_ONLY": "compile_error"}),
        pytest.raises(Exception, match="CppCompileError") as raised,
    ):
        torch.compile(three_new_kernels())(torch.randn(4, 4), torch.tensor([0]))
    assert str(store) not in str(raised.value)

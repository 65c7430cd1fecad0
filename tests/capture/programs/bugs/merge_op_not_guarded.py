"""Two closures that hold different Tensor operators share a graph, so a gate adds instead.
Reported as pytorch/pytorch#197811.
"""

import sys

import torch


def merger(combine):
    def merge(trunk, branch):
        return combine(trunk, branch.sigmoid())

    return merge


def run(compile):
    torch.manual_seed(0)
    residual = compile(merger(torch.Tensor.__add__))
    gate = compile(merger(torch.Tensor.__mul__))
    trunk, branch = torch.randn(2, 4), torch.randn(2, 4)
    return residual(trunk, branch), gate(trunk, branch)


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        torch.testing.assert_close(got, run(lambda f, **_: f), rtol=1e-4, atol=1e-4)

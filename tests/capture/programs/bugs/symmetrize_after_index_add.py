"""Adding a histogram's mirror image after index_add_ reads bins that were already updated.
Reported as pytorch/pytorch#198270.
"""

import sys

import torch


def accumulate(bins, where, weights):
    bins.index_add_(0, where, weights)
    bins.add_(bins.flip(0))


def run(compile):
    torch.manual_seed(0)
    bins = torch.zeros(6, 8)
    compile(accumulate)(bins, torch.tensor([0, 1, 4]), torch.rand(3, 8))
    return bins


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        torch.testing.assert_close(got, run(lambda f, **_: f), rtol=1e-4, atol=1e-4)

"""Counting positions with cumsum over an all-true mask ignores dtype= and returns int64.
Reported as pytorch/pytorch#189518.
"""

import sys

import torch


def positions(tokens):
    valid = torch.ones(tokens.shape, dtype=torch.bool)
    return valid.cumsum(1, dtype=torch.float32)


def run(compile):
    return compile(positions)(torch.arange(10).view(2, 5))


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        torch.testing.assert_close(got, run(lambda f, **_: f), rtol=1e-4, atol=1e-4)

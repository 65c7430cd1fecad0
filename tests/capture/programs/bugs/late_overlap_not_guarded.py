"""A graph built for separate tensors is reused for overlapping ones and misses an update.
Reported as pytorch/pytorch#139789.
"""

import sys

import torch


def damp_and_compare(current, reference):
    current.mul_(0.5)
    return current - reference


def run(compile):
    step = compile(damp_and_compare)
    first = step(torch.arange(6.0), torch.ones(6))
    track = torch.arange(10.0)
    return first, step(track[:6], track[3:9])


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        torch.testing.assert_close(got, run(lambda f, **_: f), rtol=1e-4, atol=1e-4)

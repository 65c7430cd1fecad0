"""Sampling a Normal with a half mean and a float scale gives float32 instead of float16.
Reported as pytorch/pytorch#194547.
"""

import sys

import torch


def act(mean, log_std):
    return torch.distributions.Normal(mean, log_std.exp()).sample()


def run(compile):
    torch.manual_seed(0)
    mean = torch.linspace(-1, 1, 6).half()
    action = compile(act)(mean, torch.full((6,), -1.0))
    return action.dtype, action.shape


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        assert got == run(lambda f, **_: f), got

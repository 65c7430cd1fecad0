"""Refilling an input before backward is not refused, and the gradient uses the new batch.
Reported as pytorch/pytorch#197887.
"""

import sys

import torch


def project(batch, weight):
    return (batch @ weight).tanh().sum()


def run(compile):
    torch.manual_seed(0)
    weight = torch.randn(3, 2, requires_grad=True)
    staging = torch.randn(4, 3)
    loss = compile(project)(staging, weight)
    staging.copy_(torch.randn(4, 3))  # Prefetch the next batch.
    try:
        loss.backward()
    except RuntimeError:
        return "backward refused"
    return weight.grad.tolist()


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        assert got == run(lambda f, **_: f), got

"""Shifting a delay line in place through a clone copies one frame into every slot.
Reported as pytorch/pytorch#197829.
"""

import sys

import torch


def push(line, frame):
    line[1:] = line[:-1].clone()
    return line.mean(0) + frame


def run(compile):
    torch.manual_seed(0)
    line = torch.randn(5, 16)
    mixed = compile(push)(line, torch.randn(16))
    return mixed, line


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        torch.testing.assert_close(got, run(lambda f, **_: f), rtol=1e-4, atol=1e-4)

"""After a buffer is scaled in place, a row of a window on it comes from the wrong offset.
Reported as pytorch/pytorch#198095.
"""

import sys

import torch


def decay_and_peek(history, recent):
    history.mul_(0.5)
    return recent[0]


def run(compile):
    history = torch.arange(15.0).reshape(5, 3).clone()
    return compile(decay_and_peek)(history, history[2:])


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        torch.testing.assert_close(got, run(lambda f, **_: f), rtol=1e-4, atol=1e-4)

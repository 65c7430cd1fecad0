"""np.cumsum of int8 steps stays int8 when compiled, so the running total wraps at 127.
Reported as pytorch/pytorch#198056.
"""

import sys

import numpy as np
import torch


def positions(steps):
    return np.cumsum(steps)


def run(compile):
    steps = np.array([40, 55, 60, -10, 90, 35], dtype=np.int8)
    return compile(positions)(steps).tolist()


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        want = run(lambda f, **_: f)
        assert got == want, f"{got} != {want}"
